"""The figures of an evaluation as pictures."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pipeline.learning.figures import FALSE_RATES, Figures, StationFigures
from pipeline.learning.held_out import ScanScore
from pipeline.stations.table import STATIONS


def save_plots(figures: Figures, scores: Sequence[ScanScore], folder: Path) -> None:
    plots = {
        "froc": (1, lambda axes: _froc(axes[0], figures)),
        "structure-dice": (1, lambda axes: _dice(axes[0], scores)),
        "short-axis": (1, lambda axes: _short_axes(axes[0], scores)),
        "stations": (2, lambda axes: _stations(axes, figures)),
    }
    for name, (panels, draw) in plots.items():
        figure = Figure((6.5 * panels, 5.5), layout="constrained")
        draw(figure.subplots(1, panels, squeeze=False)[0])
        figure.savefig(folder / f"{name}.png", dpi=100)


def _froc(axes: Axes, figures: Figures) -> None:
    for name in ("all", "contrast", "no contrast"):
        if curve := (group := figures.real_nodes[name]).froc:
            shares = [point.found.count / point.found.of for point in curve]
            axes.plot(FALSE_RATES, shares, "o-", label=f"{name}: {group.found.of} nodes")
            if name == "all":
                low, high = np.transpose([point.interval_95 for point in curve])
                axes.fill_between(FALSE_RATES, low, high, alpha=0.15, label="95% over patients")
    axes.plot(8, 0.88, "k*", label="the detection paper, on its own data")
    axes.set_xscale("log")
    axes.set_xticks(FALSE_RATES, map(str, FALSE_RATES))
    axes.minorticks_off()
    axes.set(xlabel="False nodes a scan", ylabel="Share found", ylim=(0, 1.02))
    axes.set_title("Real nodes of 10 mm or more")
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")


def _dice(axes: Axes, scores: Sequence[ScanScore]) -> None:
    names = list(dict.fromkeys(name for score in scores for name in score.dice))
    for row, name in enumerate(names):
        dice = [score.dice[name] for score in scores if name in score.dice]
        axes.plot(dice, [row] * len(dice), ".", color="C0", alpha=0.4)
        axes.plot(np.mean(dice), row, "k|", markersize=14)
    axes.set_yticks(range(len(names)), [name.replace("_", " ") for name in names])
    axes.invert_yaxis()
    axes.set(xlabel="Dice of each scan, and the mean", xlim=(-0.02, 1))
    axes.grid(axis="x", alpha=0.3)


def _short_axes(axes: Axes, scores: Sequence[ScanScore]) -> None:
    for score in scores:
        for target in score.detections.targets:
            if hit := target.best_hit(score.min_confidence, is_mass=False):
                axes.plot(target.node.short_axis_mm, hit.report.short_axis_mm, "o", color="C0")
    axes.axline((10, 10), slope=1, color="grey", linewidth=1)
    axes.set(xlabel="Labelled short axis, mm", ylabel="Reported short axis, mm")
    axes.set_title("Nodes found")
    axes.grid(alpha=0.3)


def _stations(panels: Sequence[Axes], figures: Figures) -> None:
    _confusion(panels[0], "Nodes", figures.node_stations["all"])
    _confusion(panels[1], "Probes", figures.probe_stations["all"])


def _confusion(axes: Axes, title: str, stations: StationFigures) -> None:
    used = set(stations.confusion).union(*stations.confusion.values())
    names = [name for name in (*STATIONS, "none") if name in used]
    for labelled, row in stations.confusion.items():
        for assigned, count in row.items():
            at = names.index(assigned), names.index(labelled)
            colour = "C0" if assigned == labelled else "C3"
            axes.text(*at, str(count), ha="center", va="center", color=colour, weight="bold")
    axes.set_xticks(range(len(names)), names, rotation=90)
    axes.set_yticks(range(len(names)), names)
    axes.set(xlim=(-1, len(names)), ylim=(len(names), -1), xlabel="Assigned", ylabel="Labelled")
    axes.set_title(f"{title}: {stations.station} in the right station")
    axes.grid(alpha=0.15)

"""Axes, splitting and flags on labelled nodes.

    python -m benchmarks.measurements SCANS

SCANS holds NAME/ct, NAME/labels.nii.gz and NAME/labels.json.
"""

import json
import sys
from collections import Counter
from pathlib import Path

import numpy as np
from scipy import ndimage

from pipeline.anatomy.structures import FIRST_NODE
from pipeline.measurement.axes import measure_axes
from pipeline.measurement.flags import find_flags
from pipeline.measurement.masks import labelled_parts, trimmed
from pipeline.measurement.splitting import split_nodes
from pipeline.volume import Volume
from tests.pipeline.visits import Visit


def main(scans: Path) -> None:
    differences_mm: list[float] = []
    counts: Counter[str] = Counter()
    for folder in sorted(path.parent for path in scans.glob("*/labels.json")):
        visit = Visit.read(folder / "ct", folder)
        masks = visit.nodes()
        for node in json.loads((folder / "labels.json").read_text())["nodes"]:
            mask = masks[node["label"]]
            axes = measure_axes(mask)
            differences_mm.append(axes.short_mm - node["short_axis_mm"] if axes else np.nan)
            counts["single nodes cut"] += len(split_nodes(mask)) > 1
            for flag in find_flags(visit.ct, mask):
                counts[flag] += 1
                print(folder.name, node["label"], flag)
        if masks:
            parted = _touching_groups_parted(visit.labels)
            counts.update({"touching groups": len(parted), "touching groups parted": sum(parted)})
    gaps_mm = np.abs(differences_mm)
    print(
        f"{len(gaps_mm)} nodes; short axis less the label's: {np.mean(differences_mm):.2f} mm, "
        f"{np.sum(gaps_mm <= 0.5)} within 0.5 mm, {np.sum(gaps_mm <= 1)} within 1 mm"
    )
    print(*(f"{what}: {count}" for what, count in counts.items()), sep="\n")


def _touching_groups_parted(labels: Volume) -> list[bool]:
    nodes = trimmed(labels.with_array(labels.array >= FIRST_NODE))
    parted = []
    for group in labelled_parts(nodes.with_array(ndimage.label(nodes.array)[0])).values():
        members = len(np.unique(labels.nearest(group.grid).array[group.array]))
        if members > 1:
            parted.append(len(split_nodes(group)) == members)
    return parted


if __name__ == "__main__":
    main(Path(sys.argv[1]))

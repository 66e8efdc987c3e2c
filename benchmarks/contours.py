"""The ray surface, the snake, the level set and the network's contour, on labelled nodes.

    python -m benchmarks.contours SCANS [--models DIR]

Each scan is read by a network of DIR, or of the shipped models, that was not trained on it.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from scipy import ndimage

from dicomnode.reading.labelled import find_cases
from pipeline.anatomy.chest import find_chest
from pipeline.anatomy.merge import merge_anatomy
from pipeline.anatomy.network import anatomy_of, open_network, predict
from pipeline.anatomy.structures import FIRST_NODE
from pipeline.characterization import segment_at
from pipeline.characterization.snake import refine_contour
from pipeline.detection import level_set
from pipeline.detection.candidate import Candidate
from pipeline.detection.network_folder import Description
from pipeline.detection.regions import find_candidates
from pipeline.learning.dataset import LabelledScan
from pipeline.measurement.axes import measure_axes
from pipeline.measurement.masks import labelled_parts, mask_of, share_on
from pipeline.measurement.seeded import MAY_HOLD_NODES
from pipeline.measurement.splitting import split_nodes
from pipeline.reasons import Refusal
from pipeline.volume import CORNERS, Volume
from templates import MODELS

TEST_FOLD = 2  # the ray surface and the snake were tuned on the other two
CLICK_DEPTH = 0.6  # a click falls anywhere at least this deep, as a share of the deepest point
FOUND_SHARE = 0.25

Outliner = Callable[[], Volume]


@dataclass(frozen=True)
class Score:
    job: str
    method: str
    fold: int
    dice: float  # 0 where the method gave no contour
    error_mm: float  # of the short axis
    cpu_s: float


def score_scan(
    scan: LabelledScan, fold: int, anatomy: Volume, candidates: list[Candidate]
) -> Iterator[Score]:
    nodes = labelled_parts(
        scan.labels.with_array(scan.labels.array * (scan.labels.array >= FIRST_NODE))
    )
    detected = [part for each in candidates for part in split_nodes(each.membership)]
    rng = np.random.default_rng(0)
    for node in scan.nodes:
        truth = nodes[node.label]
        click = _click(truth, rng)
        jobs = {"parting": _parting(scan.ct, truth, nodes)}
        if node.sure:
            jobs["click"] = _clicking(scan.ct, click, anatomy)
            jobs["refining"] = _refining(scan.ct, truth, detected)
        for job, methods in jobs.items():
            for method, outline in methods.items():
                yield Score(job, method, fold, *_compare(outline, truth))


def _clicking(ct: Volume, click: np.ndarray, anatomy: Volume) -> dict[str, Outliner]:
    keep_out = anatomy.with_array(~np.isin(anatomy.array, MAY_HOLD_NODES))
    return {
        "rays": partial(segment_at, ct, click),
        "rays, with anatomy": partial(segment_at, ct, click, keep_out=keep_out),
        "rays, then snake": lambda: refine_contour(ct, segment_at(ct, click)),
        "rays, then level set": lambda: _by_level_set(ct, segment_at(ct, click)),
    }


def _refining(ct: Volume, truth: Volume, detected: list[Volume]) -> dict[str, Outliner]:
    shares = [share_on(truth, mask_of(part)) for part in detected]
    if max(shares, default=0) < FOUND_SHARE:
        return {}
    return _with_refinements("network", ct, detected[np.argmax(shares)])


def _parting(ct: Volume, truth: Volume, nodes: dict[int, Volume]) -> dict[str, Outliner]:
    """Labelled nodes that touch are merged into one mask, and each is looked for in the parts."""
    corners = np.vstack([node.grid.corners_lps_mm for node in nodes.values()])
    grid = ct.grid.crop(ct.grid.box_around(corners, margin_mm=5))
    clusters, _ = ndimage.label(sum(node.nearest(grid).array for node in nodes.values()), CORNERS)
    own = truth.nearest(grid).array
    merged = np.isin(clusters, clusters[own])
    if merged.sum() == own.sum():
        return {}
    parts = split_nodes(Volume(merged.astype(np.float32), grid))
    best = max(parts, key=lambda part: share_on(truth, mask_of(part)))
    return _with_refinements("waist", ct, best)


def _by_level_set(ct: Volume, start: Volume) -> Volume:
    _, membership = level_set.segment_within(ct, start.with_array(2 * start.array - 1))
    return level_set.onto_scan(membership, ct.grid)


def _with_refinements(name: str, ct: Volume, start: Volume) -> dict[str, Outliner]:
    return {
        name: lambda: start,
        f"{name}, then level set": partial(_by_level_set, ct, start),
        f"{name}, then snake": partial(refine_contour, ct, start),
        f"{name}, then plain GVF snake": partial(refine_contour, ct, start, repulsive=False),
    }


def _click(truth: Volume, rng: np.random.Generator) -> np.ndarray:
    z = truth.array.sum((1, 2)).argmax()
    depth = ndimage.distance_transform_edt(np.pad(truth.array[z], 1))[1:-1, 1:-1]
    return truth.grid.to_lps([z, *rng.choice(np.argwhere(depth >= CLICK_DEPTH * depth.max()))])


def _compare(outline: Outliner, truth: Volume) -> tuple[float, float, float]:
    start = time.process_time()
    try:
        membership = outline()
    except Refusal:
        return 0.0, np.nan, time.process_time() - start
    cpu_s = time.process_time() - start
    axes, true_axes = measure_axes(membership), measure_axes(truth)
    if not (axes and true_axes):
        return 0.0, np.nan, cpu_s
    mask, size = mask_of(membership), truth.array.sum()
    dice = 2 * share_on(truth, mask) * size / (size + mask.array.sum())
    return dice, axes.short_mm - true_axes.short_mm, cpu_s


def print_table(scores: list[Score]) -> None:
    groups = defaultdict(list)
    for score in scores:
        folds = "test" if score.fold == TEST_FOLD else "tuning"
        groups[score.job, folds, score.method].append((score.dice, score.error_mm, score.cpu_s))
    print(f"{'':48}nodes  none  Dice  |error|  median   bias   CPU s")
    for (job, folds, method), rows in sorted(groups.items()):
        dice, error, cpu_s = np.transpose(rows)
        print(
            f"{job:9}{folds:7}{method:32}{len(rows):5}{np.isnan(error).sum():6}{dice.mean():6.2f}"
            f"{np.nanmean(abs(error)):9.1f}{np.nanmedian(abs(error)):8.1f}"
            f"{np.nanmean(error):+7.1f}{np.median(cpu_s):8.2f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scans", type=Path)
    parser.add_argument("--models", type=Path, default=MODELS)
    arguments = parser.parse_args()
    folder = arguments.models / "network"
    members = Description.read(folder).members
    scores: list[Score] = []
    for case in find_cases(arguments.scans):
        scan = case.load()
        unseen = next(member for member in members if scan.ct_digest not in member.trained_on)
        chest = find_chest(scan.ct)
        prediction = predict([open_network(folder / unseen.file)], scan.ct, chest)
        anatomy = merge_anatomy(chest, anatomy_of(prediction))
        candidates = find_candidates(prediction, scan.ct)
        scores += score_scan(scan, case.fold, anatomy, candidates)
    print_table(scores)


if __name__ == "__main__":
    main()

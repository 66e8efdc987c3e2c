"""Contours from a radiologist or another detector, in place of detection."""

import numpy as np

from pipeline.detection.candidate import Candidate
from pipeline.findings import Origin
from pipeline.measurement.lesions import Outlined, measure, numbered
from pipeline.measurement.masks import labelled_parts
from pipeline.measurement.splitting import separate, split_nodes
from pipeline.reasons import Code, Refusal
from pipeline.volume import Grid, Volume

MAX_LESIONS = 1000
MAX_VOLUME_ML = 4000  # a tumour that fills one side of the chest
SAME_NODE_GAP_MM = 6.0  # a skipped slice; parts of one value that lie farther apart are two nodes


def split_contours(contours: Volume, scan_grid: Grid) -> list[Volume]:
    """One mask on the scan's grid for each lesion.

    Where each node has a value of its own, its author has parted them. A mask of one value says
    only where nodes are, so it is split at its waists.
    """
    masks = [_on_scan(value, mask, scan_grid) for value, mask in _masks(contours).items()]
    if len(masks) == 1:
        parts = split_nodes(masks[0])
    else:
        parts = [part for mask in masks for part in separate(mask, gap_mm=SAME_NODE_GAP_MM)]
    _check_count(len(parts))
    return parts


def measure_contours(scan: Volume, masks: list[Volume], stations: Volume) -> list[Outlined]:
    """All are kept, whatever their size or place."""
    return numbered(measure(scan, Candidate(mask, 1.0), stations, Origin.CONTOUR) for mask in masks)


def _masks(contours: Volume) -> dict[int, Volume]:
    drawn = contours.array != 0
    volume_ml = np.count_nonzero(drawn) * contours.grid.voxel_ml
    if not volume_ml:
        raise Refusal(Code.BAD_CONTOURS, "The contours are empty.")
    if volume_ml > MAX_VOLUME_ML:
        message = f"The contours hold {volume_ml:.0f} mL, over the limit of {MAX_VOLUME_ML} mL."
        raise Refusal(Code.BAD_CONTOURS, f"{message} Give nodes and masses only, with 0 elsewhere.")
    values, ranks = np.unique(contours.array[drawn], return_inverse=True)
    if np.any(values % 1 != 0):
        raise Refusal(Code.BAD_CONTOURS, "The contours hold fractions: give a mask or a label map.")
    _check_count(len(values))
    labels = np.zeros(drawn.shape, np.uint16)
    labels[drawn] = ranks + 1
    parts = labelled_parts(contours.with_array(labels))
    return {int(values[rank - 1]): mask for rank, mask in parts.items()}


def _on_scan(value: int, mask: Volume, scan_grid: Grid) -> Volume:
    box = scan_grid.box_around(mask.grid.corners_lps_mm, mask.grid.spacing_mm.max() / 2)
    moved = mask.nearest(scan_grid.crop(box))
    if not moved.array.any():
        raise Refusal(
            Code.BAD_CONTOURS,
            f"The contour of value {value} lies on none of the scan's slices. "
            "Was it drawn on another series?",
        )
    return moved


def _check_count(count: int) -> None:
    if count > MAX_LESIONS:
        message = f"The contours hold {count} separate parts, over the limit of {MAX_LESIONS}."
        raise Refusal(Code.BAD_CONTOURS, message)

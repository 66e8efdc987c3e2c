"""The network's pass over a scan, and the anatomy that it names."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import numpy as np
import onnxruntime
import SimpleITK as sitk
from scipy import ndimage

from pipeline.anatomy.chest import Chest
from pipeline.anatomy.network_io import (
    COARSE_SPACING_MM,
    FINE_MULTIPLE,
    FINE_SPACING_MM,
    INPUTS,
    NODE_CLASS,
    coarse_box,
    whole_blocks,
)
from pipeline.anatomy.structures import Structure
from pipeline.volume import AIR_HU, CORNERS, Grid, Volume

PROVIDERS = ("CUDAExecutionProvider", "CPUExecutionProvider")
# Corners, from the carina, of boxes that hold all but the outermost stations: along the lower
# esophagus; and around the carina, hila, inlet and neck.
STATION_BOXES_LPS_MM = np.array(
    [[[-30, -25, -140], [50, 40, -65]], [[-70, -70, -75], [80, 40, 130]]]
)
# An island smaller than this share of its structure's largest piece is a stray.
SMALLEST_PIECE = 0.15
SCATTERED = (Structure.PERICARDIAL_RECESS, Structure.MASS)
# Bilinear weights of a cell's four corners for the four fine pixels between them.
BETWEEN_CORNERS = np.kron([[0.75, 0.25], [0.25, 0.75]], [[0.75, 0.25], [0.25, 0.75]])


@dataclass(frozen=True, eq=False)
class Prediction:
    """Probabilities over the chest's box. A coarse voxel is 2 x 2 pixels of the fine grid."""

    lesion: Volume  # fine
    seam: np.ndarray  # coarse: where two lesions touch
    classes: np.ndarray  # coarse, (z, y, x, class)


def open_network(path: Path) -> onnxruntime.InferenceSession:
    onnxruntime.disable_telemetry_events()  # a caller may have imported it before `pipeline`
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # how a sum is rounded would depend on their number
    options.enable_mem_pattern = False  # planned for one shape, and every scan has its own
    available = [name for name in PROVIDERS if name in onnxruntime.get_available_providers()]
    return onnxruntime.InferenceSession(path, options, providers=available)


def predict(
    networks: Sequence[onnxruntime.InferenceSession], scan: Volume, chest: Chest
) -> Prediction:
    """The first network reads the whole box; the others join in where the nodes are."""
    box = Grid.covering(chest.low_lps_mm, chest.high_lps_mm, FINE_SPACING_MM)
    z, y, x = box.shape[0], box.shape[1] // 2, box.shape[2] // 2
    grid = box.crop(np.s_[:z, : 2 * y, : 2 * x])
    padding = [(0, int(missing)) for missing in -np.array(grid.shape) % FINE_MULTIPLE]
    hu = np.pad(scan.linear(grid, fill=AIR_HU).array, padding, mode="edge")

    first_mm = (grid.to_lps([0, 0.5, 0.5]) - chest.carina_lps_mm)[::-1].astype(np.float32)
    index = np.moveaxis(np.indices(np.array(hu.shape) // [1, 2, 2], np.float32), 0, -1)
    from_carina_mm = index * COARSE_SPACING_MM.astype(np.float32) + first_mm

    around = (grid.box_around(chest.carina_lps_mm + corners) for corners in STATION_BOXES_LPS_MM)
    boxes = [fine for box in around if hu[fine := whole_blocks(box, FINE_MULTIPLE)].size]

    def read_boxes(network: onnxruntime.InferenceSession) -> list[list[np.ndarray]]:
        return [_run(network, hu[fine], from_carina_mm[coarse_box(fine)]) for fine in boxes]

    with ThreadPoolExecutor(sitk.ProcessObject.GetGlobalDefaultNumberOfThreads()) as pool:
        whole = pool.submit(_run, networks[0], hu, from_carina_mm)
        others = list(pool.map(read_boxes, networks[1:]))
    classes, lesion, seam = whole.result()
    joint = [
        _combined([[classes[coarse_box(fine)], lesion[fine], seam[coarse_box(fine)]], *readings])
        for fine, *readings in zip(boxes, *others, strict=True)
    ]
    for fine, outputs in zip(boxes, joint, strict=True):  # only now, as the boxes overlap
        classes[coarse_box(fine)], lesion[fine], seam[coarse_box(fine)] = outputs
    return Prediction(
        Volume(lesion[:z, : 2 * y, : 2 * x], grid), seam[:z, :y, :x], classes[:z, :y, :x]
    )


def _combined(outputs: Sequence[list[np.ndarray]]) -> tuple[np.ndarray, ...]:
    """Confidence is calibrated on single networks. The median of the lesion maps keeps their
    scale, where the mean would drop a node that two of three are sure of."""
    classes, lesions, seams = zip(*outputs, strict=True)
    count = len(outputs)
    return reduce(np.add, classes) / count, np.median(lesions, 0), reduce(np.add, seams) / count


def _run(
    network: onnxruntime.InferenceSession, hu: np.ndarray, from_carina_mm: np.ndarray
) -> list[np.ndarray]:
    options = onnxruntime.RunOptions()
    options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    arrays = (np.ascontiguousarray(array[None]) for array in (hu, from_carina_mm))
    return [out[0] for out in network.run(None, dict(zip(INPUTS, arrays, strict=True)), options)]


def anatomy_of(prediction: Prediction) -> Volume:
    """The likeliest structure of each fine voxel. Nodes are no anatomy, so they are left out."""
    classes = prediction.classes
    coarse = classes.argmax(-1).astype(np.uint8)
    kept = _without_strays(coarse)
    fine = kept.repeat(2, 1).repeat(2, 2)

    # Only cells whose corners disagree hold a border, so only those are interpolated.
    corners = [kept[:, :-1, :-1], kept[:, :-1, 1:], kept[:, 1:, :-1], kept[:, 1:, 1:]]
    z, y, x = np.nonzero(np.any([corner != corners[0] for corner in corners[1:]], axis=0))
    z, y, x = z[:, None], y[:, None], x[:, None]
    down, across = np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1])
    rivals = coarse[z, y + down, x + across]
    votes = classes[z[..., None], (y + down)[..., None], (x + across)[..., None], rivals[:, None]]
    winner = (BETWEEN_CORNERS @ votes).argmax(-1)
    fine[z, 2 * y + 1 + down, 2 * x + 1 + across] = kept[z, y + down[winner], x + across[winner]]
    return prediction.lesion.with_array(fine)


def _without_strays(labels: np.ndarray) -> np.ndarray:
    kept = np.where(labels == NODE_CLASS, 0, labels).astype(np.uint8)
    for value, box in enumerate(ndimage.find_objects(kept), 1):
        if box and value not in SCATTERED:
            pieces, _ = ndimage.label(kept[box] == value, CORNERS)
            sizes = np.bincount(pieces.ravel())[1:]
            kept[box][np.r_[False, sizes < SMALLEST_PIECE * sizes.max()][pieces]] = 0
    return kept

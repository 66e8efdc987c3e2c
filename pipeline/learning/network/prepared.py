"""A labelled scan made ready for sampling, and kept on disk so that memory stays flat."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from scipy import ndimage

from pipeline.anatomy.chest import Chest
from pipeline.anatomy.structures import FIRST_NODE, Structure
from pipeline.learning.dataset import LabelledScan
from pipeline.stations import map_stations
from pipeline.stations.table import STATIONS
from pipeline.volume import AIR_HU, Grid, Volume, box_between

SPACING_MM = np.array([1.25, 1.0, 1.0])  # finer than the network's slices, to lose less in warps

# Values of the tissue map beside Structure's and the nodes'.
UNTRACED = 40  # no lesion, but perhaps a vessel that runs on beyond its tracing
UNKNOWN = 41  # may be anything, so it stays out of every loss
HILAR = 42  # soft tissue between a hilum's vessels and bronchi, where labels often miss a node

SITE, LOOKALIKE = 0, -1  # in place of a tissue value, among the centres

AIR_BELOW_HU = -400
FAT_BELOW_HU = -30
VESSEL_FROM_HU = 110
TRACING_GAP_MM = 20  # how far a vessel may wander from the place where its tracing ended
ENDS_BELOW = (Structure.DESCENDING_AORTA, Structure.ESOPHAGUS, Structure.AZYGOS_VEIN)
ENDS_ABOVE = (
    Structure.BRACHIOCEPHALIC_ARTERY,
    Structure.LEFT_CAROTID,
    Structure.LEFT_SUBCLAVIAN,
    Structure.RIGHT_BRACHIOCEPHALIC_VEIN,
    Structure.LEFT_BRACHIOCEPHALIC_VEIN,
    Structure.ESOPHAGUS,
)
HILAR_VESSELS = range(Structure.RIGHT_PULMONARY_ARTERY, Structure.INFERIOR_PULMONARY_VEINS + 1)
NARROW_ROOM = 0.1  # the share of free tissue around a hilar node
# Of all sites, what each station of a zone gains in its fat. The neck's are wide, and probes few.
STATION_SHARES = {"supraclavicular": 0.025, "upper": 0.012, "aortopulmonary": 0.012, "lower": 0.012}
ARRAYS = ("hu", "tissue", "sites", "noise", "centres")


@dataclass(frozen=True, eq=False)
class PreparedScan:
    hu: np.ndarray
    tissue: np.ndarray
    sites: np.ndarray  # 0-255: how likely a node is to grow here
    noise: np.ndarray  # a block of the scan's own noise
    centres: np.ndarray  # rows of (tissue value, z, y, x): points to sample around
    carina_index: list[float]
    slice_mm: float
    median_hu: list[float]  # by Structure value

    def random_noise(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        """The noise block, tiled over the fine grid and softened as a warp softens the scan."""
        block = np.asarray(self.noise)[rng.integers(2) :: 2]
        for axis, count in enumerate(shape):
            at = np.arange(count) + rng.integers(16)
            between = np.float32(rng.uniform(0, 0.35) if axis else 0)
            first, second = (block.take(at + step, axis, mode="wrap") for step in (0, 1))
            block = first + between * (second - first)
        return block

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for name in ARRAYS:
            np.save(folder / f"{name}.npy", getattr(self, name))
        facts = {name: value for name, value in vars(self).items() if name not in ARRAYS}
        (folder / "scan.json").write_text(json.dumps(facts))  # last: it marks the folder as whole

    @staticmethod
    def is_saved(folder: Path) -> bool:
        return (folder / "scan.json").exists()

    @classmethod
    def load(cls, folder: Path) -> Self:
        arrays = {name: np.load(folder / f"{name}.npy", mmap_mode="r") for name in ARRAYS}
        return cls(**arrays, **json.loads((folder / "scan.json").read_text()))


def prepared_grid(chest: Chest) -> Grid:
    return Grid.covering(chest.low_lps_mm, chest.high_lps_mm, SPACING_MM)


def prepare(scan: LabelledScan, chest: Chest) -> PreparedScan:
    grid = prepared_grid(chest)
    hu = scan.ct.linear(grid, fill=AIR_HU).array
    slice_mm = float(scan.ct.grid.spacing_mm[0])
    if slice_mm < 2:  # inference averages thin slices too
        hu = ndimage.convolve1d(hu, [0.25, 0.5, 0.25], axis=0)
    tissue = _tissue_map(scan, chest, Volume(hu, grid))
    sites, hila = _sites(scan, Volume(tissue, grid), hu)
    stations = map_stations(chest, scan.labels).labels.nearest(grid).array
    deep = ~ndimage.maximum_filter(hu < AIR_BELOW_HU, 13)  # no node lies just under the skin
    sites = _in_every_station(sites, stations * (deep & (tissue == 0) & (hu < FAT_BELOW_HU)))
    tissue[hila & (hu > FAT_BELOW_HU)] = HILAR
    sample = np.s_[::2, ::2, ::2]
    medians = [
        float(np.median(values)) if (values := hu[sample][tissue[sample] == value]).size else 40.0
        for value in range(Structure.MASS)
    ]
    return PreparedScan(
        hu=hu.astype(np.int16),
        tissue=tissue,
        sites=sites,
        noise=_noise_block(hu),
        centres=_centres(tissue, sites, hu),
        carina_index=grid.to_index(chest.carina_lps_mm).tolist(),
        slice_mm=slice_mm,
        median_hu=medians,
    )


def _tissue_map(scan: LabelledScan, chest: Chest, ct: Volume) -> np.ndarray:
    labels = scan.labels.nearest(ct.grid).array
    coarse = chest.labels.nearest(ct.grid).array
    near_airways = ndimage.maximum_filter(coarse == Structure.AIRWAYS, 3)
    tissue = np.zeros(labels.shape, np.uint8)
    tissue[np.isin(coarse, (Structure.SPINE, Structure.BONE))] = Structure.BONE
    tissue[ct.array < AIR_BELOW_HU] = Structure.RIGHT_LUNG  # the side does not matter here
    tissue[(ct.array < AIR_BELOW_HU) & near_airways] = Structure.AIRWAYS

    solid = (tissue == 0) & (ct.array > FAT_BELOW_HU)
    in_lung = ndimage.uniform_filter((tissue == Structure.RIGHT_LUNG) * np.float32(1), 15) > 0.5
    tissue[solid & (in_lung | _beyond_tracing(labels))] = UNTRACED
    if not scan.all_nodes_labelled:
        tissue[solid & ~ndimage.maximum_filter(labels >= FIRST_NODE, 5)] = UNKNOWN

    values = np.arange(max(int(labels.max()), FIRST_NODE) + 1)
    values[FIRST_NODE:] = UNKNOWN
    for number, node in enumerate(node for node in scan.nodes if node.sure):
        if node.label < len(values):
            values[node.label] = FIRST_NODE + number % 100  # simulated nodes take the rest
    return np.where(labels > 0, values.astype(np.uint8)[labels], tissue)


def _beyond_tracing(labels: np.ndarray) -> np.ndarray:
    """Columns that continue the tubes past their last traced slices."""
    beyond = np.zeros(labels.shape, bool)
    for structures, flip in ((ENDS_BELOW, 1), (ENDS_ABOVE, -1)):
        for structure in structures:
            tube = labels[::flip] == structure
            if (slices := np.flatnonzero(tube.any((1, 2)))).size:
                end = tube[slices[0] : slices[0] + 4].any(0)
                beyond[::flip][: slices[0]] |= ndimage.distance_transform_edt(~end) < TRACING_GAP_MM
    return beyond


def _sites(scan: LabelledScan, tissue: Volume, hu: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where nodes grow, and which of that is hilar.

    They grow in free tissue near probes, real nodes and hilar vessels, and thinly along all tubes.
    """
    half = tissue.array[::2, ::2, ::2]

    def distance_mm(mask: np.ndarray) -> np.ndarray:
        if not mask.any():
            return np.full(half.shape, np.inf)
        return ndimage.distance_transform_edt(~mask, 2 * SPACING_MM)

    seeds = half >= FIRST_NODE
    for probe in scan.probes:
        index = np.round(tissue.grid.to_index(probe.lps_mm) / 2).astype(int)
        if ((index >= 0) & (index < half.shape)).all():
            seeds[tuple(index)] = True
    to_airways = distance_mm(half == Structure.AIRWAYS)
    hilar = (distance_mm(np.isin(half, HILAR_VESSELS)) < 5) & (to_airways < 16)
    near = np.maximum(np.exp(-0.5 * (distance_mm(seeds) / 7) ** 2), 0.4 * hilar)
    to_vessels = distance_mm((half > Structure.HEART) & (half <= Structure.ESOPHAGUS))
    weight = near + 0.03 * (np.minimum(to_vessels, to_airways) < 9)

    # Unlabelled soft tissue far from any seed is muscle or vessel, where no node grows.
    free = np.isin(tissue.array, (0, UNTRACED)) & (hu > AIR_BELOW_HU)
    free &= hu < np.where(_doubled(near, hu.shape) > 0.35, VESSEL_FROM_HU, FAT_BELOW_HU)
    # Narrow spaces, the hila above all, grow as many nodes as wide ones.
    room = ndimage.gaussian_filter(free[::2, ::2, ::2].astype(np.float32), 3)
    weight = 240 * weight * NARROW_ROOM / room.clip(NARROW_ROOM)
    sites = _doubled(np.ceil(weight * (weight > 0.5)).astype(np.uint8), hu.shape) * free
    beside_lung = distance_mm(half == Structure.RIGHT_LUNG) < 12
    beside_esophagus = distance_mm(half == Structure.ESOPHAGUS) < 12
    return sites, free & _doubled(hilar & beside_lung & ~beside_esophagus, hu.shape)


def _in_every_station(sites: np.ndarray, fat_by_station: np.ndarray) -> np.ndarray:
    voxels = np.bincount(fat_by_station.ravel(), minlength=256).clip(1)
    shares = np.zeros(256)
    for station in STATIONS.values():
        shares[station.value] = STATION_SHARES.get(station.zone, 0)
    gains = (shares * sites.sum() / voxels).round().clip(0, 60).astype(np.uint8)
    return np.minimum(sites, 255 - 60) + gains[fat_by_station]


def _doubled(half: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return half[np.ix_(*(np.arange(count) // 2 for count in shape))]


def _noise_block(hu: np.ndarray) -> np.ndarray:
    """The fine detail of the evenest block of soft tissue, which is nearly all noise."""
    size = np.array([16, 16, 16])
    coarse = ndimage.uniform_filter(hu, 4)[2::4, 2::4, 2::4]
    mean = ndimage.uniform_filter(coarse, 5)
    unevenness = ndimage.uniform_filter(coarse**2, 5) - mean**2
    unevenness[(mean < 0) | (mean > 500)] = np.inf
    centre = np.array(np.unravel_index(unevenness.argmin(), mean.shape)) * 4 + 2
    low = (centre - size // 2).clip(0, hu.shape - size)
    block = hu[box_between(low, low + size)]
    return (block - ndimage.gaussian_filter(block, 3)).astype(np.float32)


def _lookalikes(tissue: np.ndarray, sites: np.ndarray, hu: np.ndarray) -> np.ndarray:
    """Unlabelled soft tissue as thick as a node, near where nodes grow: mostly small muscles."""
    half = np.s_[::2, ::2, ::2]
    solid = np.isin(tissue[half], (0, UNTRACED)) & (hu[half] > 0) & (hu[half] < 160)
    core, surroundings = (ndimage.uniform_filter(solid * np.float32(1), size) for size in (3, 9))
    near = ndimage.maximum_filter(sites[half], 13) > 0
    return 2 * np.argwhere((core > 0.9) & (surroundings < 0.6) & near)


def _centres(tissue: np.ndarray, sites: np.ndarray, hu: np.ndarray) -> np.ndarray:
    rng = np.random.default_rng(0)
    rows = []
    for value, box in enumerate(ndimage.find_objects(tissue), 1):
        if box and (value <= Structure.MASS or value >= HILAR):
            points = np.argwhere(tissue[box] == value) + [part.start for part in box]
            rows.append(np.c_[np.full(40, value), rng.choice(points, 40)])
    if len(points := _lookalikes(tissue, sites, hu)):
        rows.append(np.c_[np.full(300, LOOKALIKE), rng.choice(points, 300)])
    weights = sites[sites > 0].astype(float)
    points = rng.choice(np.argwhere(sites), 500, p=weights / weights.sum())
    return np.vstack([*rows, np.c_[np.full(500, SITE), points]]).astype(np.int16)

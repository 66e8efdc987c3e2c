"""Training patches: a real scan, warped, enhanced anew and given lesions."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pipeline.anatomy.network_io import COARSE_SPACING_MM
from pipeline.anatomy.structures import FIRST_NODE, Structure
from pipeline.learning.network import appearance
from pipeline.learning.network.growth import make_room, plan_growths, plan_swellings
from pipeline.learning.network.painting import paint
from pipeline.learning.network.prepared import HILAR, LOOKALIKE, SITE, SPACING_MM, PreparedScan
from pipeline.learning.network.warp import Warp

FIRST_SIMULATED = FIRST_NODE + 100
CARINA_ERROR_MM = 6.0  # the network must not trust the carina more than it deserves
SEED_COUNT_SHARES = (0.14, 0.1, 0.14, 0.18, 0.18, 0.14, 0.12)  # of patches with 0, 1, 2... seeds
ANYWHERE_SHARE = 0.14
OFF_CENTRE_MM = 20.0
HARD_NEGATIVES = (
    Structure.PERICARDIAL_RECESS,
    Structure.AZYGOS_ARCH,
    Structure.ESOPHAGUS,
    Structure.THYROID,
    Structure.PULMONARY_TRUNK,  # beside the left atrial appendage
    Structure.LEFT_BRACHIOCEPHALIC_VEIN,  # behind the strap muscles
    Structure.SUPERIOR_PULMONARY_VEINS,
)


class Patch(NamedTuple):
    hu: np.ndarray  # fine grid
    tissue: np.ndarray  # fine grid
    from_carina_mm: np.ndarray  # coarse grid, (z, y, x, 3)
    slice_mm: np.ndarray  # of the scan


def random_patch(
    rng: np.random.Generator, scans: Sequence[Path], shape: tuple[int, ...], seed_factor: int = 1
) -> Patch:
    """`shape` counts coarse voxels. Transplants come from `scans` too, so no fold leaks."""
    scan, donor = (PreparedScan.load(scans[i]) for i in rng.integers(len(scans), size=2))
    warp = Warp.random(rng, shape, _centre_mm(rng, scan, COARSE_SPACING_MM * shape))
    carina_mm = scan.carina_index * SPACING_MM + rng.normal(0, CARINA_ERROR_MM, 3)
    from_carina_mm = np.moveaxis(warp.source_mm, 0, -1) - carina_mm.astype(np.float32)

    coarse_tissue, sites = warp.coarse_labels(scan.tissue, scan.sites)
    seeds = seed_factor * rng.choice(len(SEED_COUNT_SHARES), p=SEED_COUNT_SHARES)
    growths = plan_swellings(rng, coarse_tissue) + plan_growths(rng, sites, seeds)
    hu, tissue = warp.moved(make_room(rng, growths, coarse_tissue)).fine(scan.hu, scan.tissue)
    blood_hu = appearance.change_enhancement(rng, hu, tissue, scan)
    appearance.fill_lung(rng, hu, tissue)
    for number, growth in enumerate(growths):
        value = growth.structure or FIRST_SIMULATED + number
        paint(rng, hu, tissue, growth, value=value, scan=scan, donor=donor, blood_hu=blood_hu)
    return Patch(hu, tissue, from_carina_mm, np.array(scan.slice_mm))


def _centre_mm(rng: np.random.Generator, scan: PreparedScan, size_mm: np.ndarray) -> np.ndarray:
    values = scan.centres[:, 0]
    groups = (
        (0.21, (values >= FIRST_NODE) | (values == Structure.MASS)),
        (0.18, values == SITE),
        (0.14, values == HILAR),
        (0.14, values == LOOKALIKE),
        (0.10, np.isin(values, HARD_NEGATIVES)),
        (0.10, (values > 0) & (values < Structure.MASS)),
        (0.07, values == Structure.HEART),
    )
    extent_mm = SPACING_MM * scan.hu.shape
    if rng.random() < ANYWHERE_SHARE:
        centre_mm = rng.random(3) * extent_mm
    else:
        weights = sum(share * members / max(members.sum(), 1) for share, members in groups)
        centre_mm = rng.choice(scan.centres, p=weights / np.sum(weights))[1:] * SPACING_MM
        centre_mm += rng.uniform(-1, 1, 3) * OFF_CENTRE_MM
    margin_mm = np.minimum(size_mm * 0.45, extent_mm / 2)
    return centre_mm.clip(margin_mm, extent_mm - margin_mm)

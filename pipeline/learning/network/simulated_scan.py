"""A whole scan with simulated nodes, to score the detector where real nodes are too few."""

import numpy as np

from pipeline.anatomy.chest import Chest
from pipeline.anatomy.network_io import COARSE_SPACING_MM, FINE_SPACING_MM
from pipeline.anatomy.structures import FIRST_NODE, Structure
from pipeline.learning.dataset import LabelledNode, LabelledScan
from pipeline.learning.network.growth import Kind, make_room, plan_growths
from pipeline.learning.network.painting import paint
from pipeline.learning.network.patches import FIRST_SIMULATED
from pipeline.learning.network.prepared import prepare, prepared_grid
from pipeline.learning.network.warp import Warp, voxel_centres_mm
from pipeline.measurement.axes import measure_axes
from pipeline.measurement.masks import labelled_parts
from pipeline.volume import Grid, Volume

SEEDS = 6


def with_simulated_nodes(
    rng: np.random.Generator, scan: LabelledScan, chest: Chest
) -> LabelledScan:
    """Only the simulated nodes are `sure`, so only they are looked for."""
    prepared = prepare(scan, chest)
    shape = tuple(count // 2 for count in prepared.hu.shape)
    axes = voxel_centres_mm(shape, COARSE_SPACING_MM)
    warp = Warp(np.stack(np.meshgrid(*axes, indexing="ij")), np.eye(3, dtype=np.float32))
    coarse_tissue, sites = warp.coarse_labels(prepared.tissue, prepared.sites)
    growths = [growth for growth in plan_growths(rng, sites, SEEDS) if growth.kind is Kind.NODE]
    warp = warp.moved(make_room(rng, growths, coarse_tissue))
    hu, tissue = warp.fine(prepared.hu, prepared.tissue)
    blood_hu = prepared.median_hu[Structure.AORTIC_ARCH]
    for value, growth in enumerate(growths, FIRST_SIMULATED):
        paint(
            rng, hu, tissue, growth, value=value, scan=prepared, donor=prepared, blood_hu=blood_hu
        )

    first_lps_mm = prepared_grid(chest).origin_lps_mm + FINE_SPACING_MM[::-1] / 2
    grid = Grid(hu.shape, first_lps_mm, np.diag(FINE_SPACING_MM)[:, ::-1])
    labels = Volume(tissue * ((tissue >= FIRST_NODE) | (tissue == Structure.MASS)), grid)
    nodes = tuple(
        LabelledNode(label=value, short_axis_mm=size.short_mm, sure=value >= FIRST_SIMULATED)
        for value, mask in labelled_parts(labels).items()
        if value >= FIRST_NODE and (size := measure_axes(mask))
    )
    ct = Volume(hu.round().astype(np.int16), grid)
    return LabelledScan(ct=ct, labels=labels, nodes=nodes, all_nodes_labelled=False)

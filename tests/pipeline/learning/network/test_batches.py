from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

from pipeline.learning.network import batches
from pipeline.learning.network.patches import Patch
from pipeline.learning.network.variation import Batch, change_scanner, warp_slices

FOLDS = [[Path("1"), Path("2")], [Path("3")], [Path("4"), Path("5")]]


def patch_that_names_its_scan(rng, scans, shape, seed_factor=1):
    fine = (shape[0], 2 * shape[1], 2 * shape[2])
    tissue = np.full(fine, int(rng.choice(scans).name), np.uint8)
    return Patch(np.zeros(fine, "f"), tissue, np.zeros((*shape, 3), "f"), np.array(2.5))


@pytest.mark.parametrize("pooled", [False, True])
def test_a_network_learns_from_every_scan_but_those_of_its_own_fold(monkeypatch, pooled):
    monkeypatch.setattr(batches, "random_patch", patch_that_names_its_scan)
    monkeypatch.setattr(batches, "POOLED_BATCH", (6, (8, 8, 8)))
    monkeypatch.setattr(batches, "POOLED_SHAPE", (10, 10, 10))
    forking = partial(batches.DataLoader, multiprocessing_context="fork")  # keeps the stand-ins
    monkeypatch.setattr(batches, "DataLoader", forking)
    arguments = (FOLDS, range(12), 0)
    steps = (
        batches.pooled_batches(*arguments, torch.device("cpu"))
        if pooled
        else batches.fresh_batches(*arguments)
    )
    seen = [
        {value for batch in of_fold for value in batch.tissue.unique().tolist()}
        for of_fold in zip(*steps, strict=True)
    ]
    assert seen == [{3, 4, 5}, {1, 2, 4, 5}, {1, 2, 3}]


def test_a_second_warp_moves_image_labels_and_positions_as_one():
    torch.manual_seed(0)
    y, x = torch.meshgrid(*[torch.arange(96.0) - 47.5] * 2, indexing="ij")
    disc = ((y - 8) ** 2 + (x + 5) ** 2 < 10**2).expand(4, 8, 96, 96)
    coarse = torch.stack([0 * y, y + 0.5, x + 0.5], -1)[::2, ::2].expand(4, 8, 48, 48, 3)
    warped = warp_slices(Batch(disc * 100.0, disc.byte(), coarse, torch.ones(4)), 40)

    inside = warped.tissue > 0
    assert inside.shape == (4, 8, 80, 80)
    assert (inside != disc[..., 8:-8, 8:-8]).sum() > 0.2 * inside.sum()
    assert (inside != (warped.hu > 50)).sum() < 0.04 * inside.sum()
    source_mm = warped.from_carina_mm[inside[..., ::2, ::2]].mean(0)
    assert source_mm.tolist() == pytest.approx([0, 8, -5], abs=0.8)


def test_another_scanner_changes_noise_but_keeps_water_near_zero():
    torch.manual_seed(0)
    water = torch.zeros(200, 4, 16, 16)
    hu = change_scanner(Batch(water, water, water, torch.ones(200))).hu.flatten(1)
    assert hu.mean(1).abs().max() < 25
    assert 0.35 < (hu.std(1) < 0.01).float().mean() < 0.65
    assert 20 < hu.std(1).max() < 55

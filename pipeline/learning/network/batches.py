"""What each fold's network learns from at each step: patches of the other folds' scans."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch.utils.data import DataLoader, Dataset, default_collate

from pipeline.learning.network.patches import Patch, random_patch
from pipeline.learning.network.variation import Batch, change_scanner, warp_slices

Folds = Sequence[Sequence[Path]]  # each fold's own prepared scans

# On a CPU, many small patches learn fastest. Large ones at the end prepare the network for whole
# scans, where it meets less padding. Under 24 slices, oneDNN's bfloat16 gradients come out wrong.
SMALL_BATCH, LARGE_BATCH = (3, (24, 40, 40)), (2, (32, 48, 56))
LARGE_SHARE = 0.12

POOLED_BATCH = (6, (40, 56, 56))
POOLED_SHAPE = (44, 62, 62)  # leaves room to cut each patch in many ways
POOLED_SEEDS = 2  # times those of a small patch
POOL_PATCHES = 1500  # 3 MB each
MOST_WORKERS = 15


def fresh_batches(folds: Folds, steps: range, seed: int) -> Iterator[list[Batch]]:
    """For a CPU. They depend on the seed and the step alone, so a resumed run sees the same."""
    for step in steps:
        rng = np.random.default_rng([seed, step])
        torch.manual_seed(rng.integers(2**63))
        count, shape = LARGE_BATCH if step > steps.stop * (1 - LARGE_SHARE) else SMALL_BATCH
        batches = []
        for own in folds:
            others = [scan for fold in folds if fold is not own for scan in fold]
            patches = [random_patch(rng, others, shape) for _ in range(count)]
            batches.append(change_scanner(Batch(*default_collate(patches))))
        yield batches


class _PatchOfEachFold(Dataset):
    def __init__(self, folds: Folds, seed: int) -> None:
        self.folds, self.seed = folds, seed

    def __getitem__(self, step: int) -> list[Patch]:
        rng = np.random.default_rng([self.seed, step])
        return [random_patch(rng, own, POOLED_SHAPE, POOLED_SEEDS) for own in self.folds]


def _use_one_thread(_worker: int) -> None:
    threadpool_limits(1)


def pooled_batches(
    folds: Folds, steps: range, seed: int, device: torch.device
) -> Iterator[list[Batch]]:
    """For a GPU, which learns faster than the cores can simulate.

    Recent patches stay on it, to be shared among the networks and used again under a new warp.
    """
    rng = np.random.default_rng([seed, steps.start])
    count, (slices, size, _) = POOLED_BATCH
    pools: list[deque[Batch]] = [deque(maxlen=POOL_PATCHES // len(folds)) for _ in folds]

    def draw(own: int) -> Batch:
        scans = np.array([len(fold) * (number != own) for number, fold in enumerate(folds)])
        patches = []
        for other in rng.choice(len(folds), count, p=scans / scans.sum()):
            *volumes, slice_mm = pools[other][rng.integers(len(pools[other]))]
            first = rng.integers(POOLED_SHAPE[0] - slices + 1)
            patches.append([*(volume[first : first + slices] for volume in volumes), slice_mm])
        return change_scanner(warp_slices(Batch(*default_collate(patches)), size))

    for patches in DataLoader(
        _PatchOfEachFold(folds, seed),
        None,
        sampler=steps,
        num_workers=min(len(os.sched_getaffinity(0)) - 1, MOST_WORKERS),
        worker_init_fn=_use_one_thread,
        pin_memory=device.type == "cuda",
    ):
        for pool, patch in zip(pools, patches, strict=True):
            hu, *rest = (tensor.to(device, non_blocking=True) for tensor in patch)
            pool.append(Batch(hu.half(), *rest))
        yield [draw(own) for own in range(len(folds))]

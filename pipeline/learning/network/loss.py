"""Dice plus cross-entropy for both heads, on labelled voxels only.

No shape here depends on the data, and nothing is copied from the host: a CUDA graph allows neither.
"""

import torch
from torch import Tensor
from torch.nn import functional

from pipeline.anatomy.network_io import CLASSES, NODE_CLASS
from pipeline.anatomy.structures import FIRST_NODE, Structure
from pipeline.learning.network.patches import FIRST_SIMULATED
from pipeline.learning.network.prepared import HILAR, UNKNOWN, UNTRACED

TYPICAL_NODE_VOXELS = 500  # about 12 mm; larger lesions count for less a voxel
REAL_NODE_WEIGHT = 1.6
HILAR_WEIGHT = 0.35
# For what the network wrongly takes for a lesion. Unlabelled tissue may be a node after all.
TRACED_NEGATIVE_WEIGHT, OTHER_NEGATIVE_WEIGHT = 3.0, 1.7
IGNORED = CLASSES


def _classes_of(tissue: Tensor) -> Tensor:
    classes = torch.where(tissue >= UNTRACED, IGNORED, tissue * (tissue <= Structure.MASS))
    return torch.where(tissue >= FIRST_NODE, NODE_CLASS, classes).long()


def _quarters(fine: Tensor) -> Tensor:
    """The four fine pixels of each coarse voxel, on a last axis."""
    return torch.stack([fine[..., y::2, x::2] for y in (0, 1) for x in (0, 1)], -1)


def anatomy_loss(logits: Tensor, tissue: Tensor) -> Tensor:
    """Each coarse voxel is taught its true mixture, which puts borders inside voxels."""
    classes = _classes_of(_quarters(tissue)).flatten(0, -2)
    mixture = logits.new_zeros(len(classes), CLASSES + 1)
    mixture = mixture.scatter_add_(1, classes, logits.new_full(classes.shape, 1 / 4))[:, :CLASSES]
    log_p = logits.flatten(0, -2).log_softmax(-1)
    cross_entropy = -(log_p * mixture).sum() / len(mixture)

    p = log_p.exp()
    true, overlap = mixture.sum(0), (p * mixture).sum(0)
    predicted = (p * mixture.sum(1, keepdim=True)).sum(0)
    present = true[1:] > 10
    dice = (2 * overlap / (true + predicted + 10))[1:]
    return cross_entropy + ((1 - dice) * present).sum() / present.sum().clamp(min=1)


def lesion_loss(logits: Tensor, tissue: Tensor) -> Tensor:
    lesion = (tissue >= FIRST_NODE) | (tissue == Structure.MASS)
    weight = _lesion_weights(tissue)
    p = logits.sigmoid()
    errors = functional.binary_cross_entropy_with_logits(logits, lesion.float(), reduction="none")
    is_traced = (tissue > 0) & (tissue < Structure.MASS)
    hardest = torch.where(is_traced, TRACED_NEGATIVE_WEIGHT, OTHER_NEGATIVE_WEIGHT)
    emphasis = torch.where(lesion, 2.0, 1 + (hardest - 1) * p.detach())
    weighted_p = p * weight
    slack = TYPICAL_NODE_VOXELS
    overlap, true = (weighted_p * lesion).sum(), (weight * lesion).sum()
    dice = (2 * overlap + slack) / (weighted_p.sum() + true + slack)
    return 6 * (errors * emphasis * weight).mean() + 1 - dice


def _lesion_weights(tissue: Tensor) -> Tensor:
    values = tissue.long().flatten(2)
    by_slice = values.new_zeros(*values.shape[:2], 256, dtype=torch.int32)
    voxels = by_slice.scatter_add_(2, values, torch.ones_like(values, dtype=torch.int32)).sum(1)
    weights = (TYPICAL_NODE_VOXELS / voxels.clamp(min=1)).pow(0.3).clamp(0.35, 1.3)
    weights[:, FIRST_NODE:FIRST_SIMULATED].mul_(REAL_NODE_WEIGHT)
    for unsized in (slice(Structure.MASS), slice(Structure.MASS + 1, FIRST_NODE)):
        weights[:, unsized].fill_(1)
    weights[:, UNKNOWN].fill_(0)
    weights[:, HILAR].fill_(HILAR_WEIGHT)
    return weights.gather(1, values.flatten(1)).view(tissue.shape)


def seam_loss(logits: Tensor, tissue: Tensor) -> Tensor:
    """Inside lesions: does another lesion begin in the next voxel?"""
    coarse = tissue[..., ::2, ::2]
    lesions = torch.where((coarse >= FIRST_NODE) | (coarse == Structure.MASS), coarse, 0)
    seam = torch.zeros_like(lesions, dtype=torch.bool)
    for axis in (1, 2, 3):
        for step in (-1, 1):
            neighbour = lesions.roll(step, axis)
            seam |= (neighbour > 0) & (neighbour != lesions)
    inside = lesions > 0
    errors = functional.binary_cross_entropy_with_logits(logits, seam.float(), reduction="none")
    return (errors * (1 + 3 * seam) * inside).sum() / (inside.sum() + TYPICAL_NODE_VOXELS)

"""Dice plus cross-entropy for both heads, on labelled voxels only."""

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


def _class_of_tissue() -> Tensor:
    classes = torch.zeros(256, dtype=torch.long)
    classes[: Structure.MASS + 1] = torch.arange(Structure.MASS + 1)
    classes[[UNTRACED, UNKNOWN, HILAR]] = IGNORED
    classes[FIRST_NODE:] = NODE_CLASS
    return classes


def _quarters(fine: Tensor) -> Tensor:
    """The four fine pixels of each coarse voxel, on a last axis."""
    return torch.stack([fine[..., y::2, x::2] for y in (0, 1) for x in (0, 1)], -1)


def anatomy_loss(logits: Tensor, tissue: Tensor) -> Tensor:
    """Each coarse voxel is taught its true mixture, which puts borders inside voxels."""
    classes = _class_of_tissue().to(tissue.device)[_quarters(tissue).long()].flatten(0, -2)
    known = (classes != IGNORED) / 4
    classes = classes.clamp(max=CLASSES - 1)
    log_p = logits.flatten(0, -2).log_softmax(-1)
    log_p_true = log_p.gather(1, classes)
    cross_entropy = -(log_p_true * known).mean() * 4

    totals = torch.zeros(CLASSES, device=tissue.device)
    true = totals.index_add(0, classes.flatten(), known.flatten())
    overlap = totals.index_add(0, classes.flatten(), (log_p_true.exp() * known).flatten())
    predicted = known.sum(1) @ log_p.exp()
    present = true[1:] > 10
    dice = (2 * overlap / (true + predicted + 10))[1:]
    return cross_entropy + ((1 - dice) * present).sum() / present.sum().clamp(min=1)


def lesion_loss(logits: Tensor, tissue: Tensor) -> Tensor:
    lesion = (tissue >= FIRST_NODE) | (tissue == Structure.MASS)
    weight = torch.stack([_lesion_weights(patch)[patch.long()] for patch in tissue])
    p = logits.sigmoid()
    errors = functional.binary_cross_entropy_with_logits(logits, lesion.float(), reduction="none")
    is_traced = (tissue > 0) & (tissue < Structure.MASS)
    hardest = torch.where(is_traced, TRACED_NEGATIVE_WEIGHT, OTHER_NEGATIVE_WEIGHT)
    emphasis = torch.where(lesion, 2.0, 1 + (hardest - 1) * p.detach())
    weighted_p = p * weight
    slack = TYPICAL_NODE_VOXELS
    dice = (2 * weighted_p[lesion].sum() + slack) / (
        weighted_p.sum() + weight[lesion].sum() + slack
    )
    return 6 * (errors * emphasis * weight).mean() + 1 - dice


def _lesion_weights(tissue: Tensor) -> Tensor:
    voxels = torch.bincount(tissue.flatten(), minlength=256)
    by_size = (TYPICAL_NODE_VOXELS / voxels.clamp(min=1)).pow(0.3).clamp(0.35, 1.3)
    weights = torch.ones(256, device=tissue.device)
    weights[FIRST_NODE:], weights[Structure.MASS] = by_size[FIRST_NODE:], by_size[Structure.MASS]
    weights[FIRST_NODE:FIRST_SIMULATED] *= REAL_NODE_WEIGHT
    weights[UNKNOWN], weights[HILAR] = 0, HILAR_WEIGHT
    return weights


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
    errors = functional.binary_cross_entropy_with_logits(
        logits[inside], seam[inside].float(), pos_weight=logits.new_tensor(4.0), reduction="sum"
    )
    return errors / (inside.sum() + TYPICAL_NODE_VOXELS)

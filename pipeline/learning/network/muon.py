"""Muon (Jordan et al. 2024) for convolutions: momentum, with each update made orthogonal.

PyTorch's own takes only matrices and works in bfloat16, which most CPUs have to emulate.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

MOMENTUM = 0.9
WEIGHT_DECAY = 0.05
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


class Muon(torch.optim.Optimizer):
    def __init__(self, kernels: Iterable[Tensor], lr: Tensor) -> None:
        super().__init__(kernels, {"lr": lr})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for kernel in group["params"]:
            momentum = self.state[kernel].setdefault("momentum", torch.zeros_like(kernel))
            momentum.lerp_(kernel.grad, 1 - MOMENTUM)
            update = _orthogonal(kernel.grad.lerp(momentum, MOMENTUM).flatten(1))
            kernel.mul_(1 - group["lr"] * WEIGHT_DECAY)
            kernel.sub_(update.view(kernel.shape) * group["lr"])


def _orthogonal(wide: Tensor) -> Tensor:
    """The iteration runs on the small Gram matrix, and touches the wide one only at its ends."""
    a, b, c = NEWTON_SCHULZ
    wide = wide / (wide.norm() + 1e-7)
    gram = wide @ wide.T
    total = identity = torch.eye(len(gram), device=gram.device)
    for _ in range(5):
        factor = a * identity + b * gram + c * gram @ gram
        total, gram = factor @ total, factor @ gram @ factor
    return total @ wide

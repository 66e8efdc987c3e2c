"""A compact 3D U-Net that names the anatomy and outlines the lesions in one pass.

Nearly all work is done at 2 x 2 x 2.5 mm or coarser. Only the first layer reads, and the lesion
head writes, 1 mm pixels: that keeps a node's edge at a quarter of the cost of a full level.
"""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from pipeline.anatomy.network_io import CLASSES

WIDTHS = (24, 48, 80, 96)
IN_PLANE, CORONAL, CUBE = (1, 3, 3), (3, 1, 3), (3, 3, 3)
RARE_LOGIT = -4.0  # lesions start out rare, so the first steps are not spent on the background


def _normalized(layer: nn.Conv3d | nn.ConvTranspose3d) -> nn.Sequential:
    return nn.Sequential(layer, nn.BatchNorm3d(layer.out_channels, momentum=0.03))


class Residual(nn.Module):
    def __init__(self, width: int, *kernels: tuple[int, int, int]) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for kernel in kernels:
            padding = (kernel[0] // 2, kernel[1] // 2, kernel[2] // 2)
            convolution = nn.Conv3d(width, width, kernel, padding=padding, bias=False)
            layers += [_normalized(convolution), nn.ReLU(inplace=True)]
        self.layers = nn.Sequential(*layers[:-1])

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x).add_(x).relu_()


class UNet(nn.Module):
    def __init__(self, widths: Sequence[int] = WIDTHS) -> None:
        super().__init__()
        a, b, c, d = widths
        steps = [(a, b), (b, c), (c, d)]
        self.stem = _normalized(nn.Conv3d(2, a, (3, 4, 4), (1, 2, 2), 1, bias=False))
        self.position = nn.Sequential(nn.Linear(3, b), nn.ReLU(), nn.Linear(b, b))
        self.down = nn.ModuleList(
            _normalized(nn.Conv3d(fine, coarse, 2, 2, bias=False)) for fine, coarse in steps
        )
        self.up = nn.ModuleList(
            _normalized(nn.ConvTranspose3d(coarse, fine, 2, 2, bias=False))
            for fine, coarse in steps
        )
        self.encode = nn.ModuleList(
            [
                Residual(a, IN_PLANE),
                Residual(b, CUBE, IN_PLANE),
                Residual(c, CUBE, CUBE),
                Residual(d, CUBE, CUBE),
            ]
        )
        self.decode = nn.ModuleList(
            [Residual(a, CORONAL, IN_PLANE), Residual(b, CUBE), Residual(c, CUBE)]
        )
        self.head = nn.Linear(a, CLASSES + 4 + 1)
        with torch.no_grad():
            self.head.bias[1:] = RARE_LOGIT

    @classmethod
    def with_weights(cls, weights: dict[str, Tensor]) -> Self:
        network = cls([len(weights[f"encode.{level}.layers.0.0.weight"]) for level in range(4)])
        network.load_state_dict(weights)
        return network

    def forward(self, hu: Tensor, from_carina_mm: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Fine HU (n, z, y, x) and coarse positions (n, z, y, x, 3) in; logits out.

        Classes come last on their coarse grid, as (n, z, y, x, class).
        """
        soft_tissue = ((hu - 40) / 100).clamp(-1.8, 2.2)
        air_to_bone = (hu / 400).clamp(-2.5, 2.5)
        x = torch.stack([soft_tissue, air_to_bone], dim=-1).permute(0, 4, 1, 2, 3)
        skips = [self.encode[0](self.stem(x).relu_())]
        for level, down in enumerate(self.down, 1):
            x = down(skips[-1])
            if level == 1:
                where = self.position(from_carina_mm[:, ::2, ::2, ::2] / 40)
                x = x + where.permute(0, 4, 1, 2, 3)
            skips.append(self.encode[level](x.relu_()))
        x = skips.pop()
        while skips:
            level = len(skips) - 1
            x = self.decode[level](self.up[level](x).add_(skips.pop()).relu_())
        classes, quarters, seam = self.head(x.permute(0, 2, 3, 4, 1)).split([CLASSES, 4, 1], -1)
        lesion = functional.pixel_shuffle(quarters.flatten(0, 1).permute(0, 3, 1, 2), 2)
        return classes, lesion.reshape(hu.shape), seam[..., 0]

"""Changes to a whole batch, cheap enough to draw anew each time a patch is used."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from pipeline.anatomy.network_io import COARSE_SPACING_MM

TURN_SD_RADIANS, STRETCH_SD, LEAN_SD = 0.1, 0.06, 0.06
SHIFT_SD_MM, MOST_ELASTIC_SD_MM = 2.5, 4.0


class Batch(NamedTuple):
    """The fields of `Patch`, stacked."""

    hu: Tensor
    tissue: Tensor
    from_carina_mm: Tensor
    slice_mm: Tensor


def warp_slices(batch: Batch, size: int) -> Batch:
    """The middle `size` coarse voxels of each slice, turned, stretched and bent.

    Each slice stays in its plane and is read bicubically, so a second warp costs no sharpness.
    """
    count, slices, width = batch.from_carina_mm.shape[:3]
    z_mm, step_mm = COARSE_SPACING_MM[:2].tolist()
    with batch.hu.device:
        z = (torch.arange(slices) - (slices - 1) / 2)[:, None, None] * z_mm
        x = (torch.arange(2 * size) + 0.5 - size) * step_mm / 2
        y = x[:, None]
        turn, *draws = torch.randn(7, count, 1, 1, 1)
        elastic_mm = torch.randn(count, 2, 4, 5, 5) * torch.rand(count, 1, 1, 1, 1)
    cos, sin = (turn * TURN_SD_RADIANS).cos(), (turn * TURN_SD_RADIANS).sin()
    source_mm = [
        along * (stretch * STRETCH_SD).exp() + lean * LEAN_SD * z + shift * SHIFT_SD_MM
        for along, (stretch, lean, shift) in (
            (cos * x - sin * y, draws[:3]),
            (sin * x + cos * y, draws[3:]),
        )
    ]
    bend_mm = MOST_ELASTIC_SD_MM * functional.interpolate(
        elastic_mm, (slices, 2 * size, 2 * size), mode="trilinear", align_corners=True
    )
    fine = (torch.stack(source_mm, 1) + bend_mm).transpose(1, 2).flatten(0, 1)
    fine = fine / (width * step_mm / 2)

    def read(planes: Tensor, grid: Tensor, mode: str) -> Tensor:
        images = planes.flatten(0, 1).permute(0, 3, 1, 2).float()
        warped = functional.grid_sample(images, grid.permute(0, 2, 3, 1), mode, "reflection", False)
        return warped.permute(0, 2, 3, 1).unflatten(0, (count, slices))

    return batch._replace(
        hu=read(batch.hu[..., None], fine, "bicubic")[..., 0],
        tissue=read(batch.tissue[..., None], fine, "nearest")[..., 0].byte(),
        from_carina_mm=read(batch.from_carina_mm, functional.avg_pool2d(fine, 2), "bilinear"),
    )


def change_scanner(batch: Batch) -> Batch:
    """Another slice thickness, kernel, dose and calibration, and denser fat."""
    hu = batch.hu
    each = hu.new_empty(len(hu), 1, 1, 1)

    def sometimes(share: float, low: float, high: float) -> Tensor:
        return torch.empty_like(each).uniform_(low, high) * (torch.rand_like(each) < share)

    hu = hu + sometimes(0.15, 0.2, 0.6) * (70 - (hu + 100).abs()).clamp(min=0)
    thicker = sometimes(0.25, 0.36, 0.9) * (batch.slice_mm.view_as(each) < 4)
    hu = hu.lerp(_mean_of_three(hu, 1), thicker)
    hu = hu.lerp(_mean_of_three(_mean_of_three(hu, 2), 3), sometimes(0.4, -0.9, 0.8))
    noise = torch.randn_like(hu)
    for axis in (2, 3):
        noise = noise + torch.rand_like(each) * noise.roll(1, axis)
    hu = hu + noise * (-7 * (1 - sometimes(0.5, 0, 0.97)).log())  # exponential, up to 25 HU
    return batch._replace(hu=hu * (1 + 0.04 * torch.randn_like(each)) + 6 * torch.randn_like(each))


def _mean_of_three(hu: Tensor, axis: int) -> Tensor:
    padded = torch.cat([hu.narrow(axis, 0, 1), hu, hu.narrow(axis, -1, 1)], axis)
    before, own, after = (padded.narrow(axis, start, hu.shape[axis]) for start in range(3))
    return (before + own + after) / 3

"""Arrays that know where they lie in the patient.

Arrays are indexed (z, y, x) and points are LPS millimetres (x, y, z). Every index grows along its
patient axis: z to the head, y to the back, x to the patient's left.
"""

from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike

Box = tuple[slice, ...]

AIR_HU = -1024
# Which voxels count as neighbours.
CORNERS = np.ones((3, 3, 3), bool)
IN_SLICE = np.pad(np.array([[[0, 1, 0], [1, 1, 1], [0, 1, 0]]], bool), ((1, 1), (0, 0), (0, 0)))


def box_between(low: np.ndarray, high: np.ndarray) -> Box:
    """From the first index on each axis up to, but without, the second."""
    return tuple(map(slice, low.tolist(), high.tolist(), strict=True))


def widened(box: Box, voxels: int) -> Box:
    """With a margin on every side. Slicing itself stops at an array's far end."""
    return tuple(slice(max(part.start - voxels, 0), part.stop + voxels) for part in box)


@dataclass(frozen=True, eq=False)
class Grid:
    """Voxel centres: `origin_lps_mm + index @ steps_lps_mm`. Gantry tilt shears the steps."""

    shape: tuple[int, ...]
    origin_lps_mm: np.ndarray
    steps_lps_mm: np.ndarray  # one row for each of z, y, x

    @classmethod
    def covering(cls, low_lps_mm: ArrayLike, high_lps_mm: ArrayLike, spacing_mm: ArrayLike) -> Self:
        """The grid along the patient's axes between two corners; spacing is (z, y, x)."""
        low = np.asarray(low_lps_mm, float)
        spacing = np.broadcast_to(np.asarray(spacing_mm, float), 3)
        counts = np.floor((np.asarray(high_lps_mm) - low)[::-1] / spacing + 1e-6).astype(int) + 1
        return cls(tuple(counts.tolist()), low, np.diag(spacing)[:, ::-1].copy())

    @classmethod
    def of_image(cls, image: sitk.Image) -> Self:
        """The image's own grid, in whatever order it is stored."""
        steps = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
        return cls(image.GetSize()[::-1], np.array(image.GetOrigin()), steps.T[::-1].copy())

    @property
    def spacing_mm(self) -> np.ndarray:
        """(z, y, x)."""
        return np.linalg.norm(self.steps_lps_mm, axis=1)

    @property
    def voxel_ml(self) -> float:
        return abs(float(np.linalg.det(self.steps_lps_mm))) / 1000

    @property
    def corners_lps_mm(self) -> np.ndarray:
        return self.to_lps(list(product(*((0, count - 1) for count in self.shape))))

    def to_lps(self, index: ArrayLike) -> np.ndarray:
        return self.origin_lps_mm + np.asarray(index) @ self.steps_lps_mm

    def to_index(self, lps_mm: ArrayLike) -> np.ndarray:
        """Continuous indices, which may lie outside the grid."""
        return (np.asarray(lps_mm) - self.origin_lps_mm) @ np.linalg.inv(self.steps_lps_mm)

    def holds(self, lps_mm: ArrayLike) -> bool:
        index = self.to_index(lps_mm)
        return bool(np.all((index >= -0.5) & (index < np.array(self.shape) - 0.5)))

    def box_around(self, lps_mm: ArrayLike, margin_mm: ArrayLike = 0.0) -> Box:
        """The part of the grid that holds the points and a margin; empty if they miss it."""
        index = self.to_index(lps_mm).reshape(-1, 3)
        margin = np.asarray(margin_mm) / self.spacing_mm
        low = np.floor(index.min(0) - margin + 1e-6).clip(0, self.shape).astype(int)
        high = (np.ceil(index.max(0) + margin - 1e-6) + 1).clip(0, self.shape).astype(int)
        return box_between(low, high)

    def crop(self, box: Box) -> Grid:
        spans = [range(count)[part] for count, part in zip(self.shape, box, strict=True)]
        origin = self.to_lps([span.start for span in spans])
        return Grid(tuple(map(len, spans)), origin, self.steps_lps_mm)

    @property
    def itk_geometry(self) -> tuple[list[float], list[float], list[float]]:
        """Origin, spacing and direction as ITK orders them."""
        direction = (self.steps_lps_mm / self.spacing_mm[:, None])[::-1].T
        spacing = self.spacing_mm[::-1]
        return self.origin_lps_mm.tolist(), spacing.tolist(), direction.ravel().tolist()


@dataclass(frozen=True, eq=False)
class Volume:
    """CT in HU, a label map, a mask or a probability, on its grid."""

    array: np.ndarray
    grid: Grid

    def __post_init__(self) -> None:
        if self.array.shape != self.grid.shape:
            raise ValueError(f"array of shape {self.array.shape} on a grid of {self.grid.shape}")

    @classmethod
    def from_image(cls, image: sitk.Image) -> Self:
        """The image's own voxels, flipped and transposed into patient order, never interpolated."""
        return cls(sitk.GetArrayFromImage(image), Grid.of_image(image)).in_patient_order()

    def in_patient_order(self) -> Self:
        along = np.abs(self.grid.steps_lps_mm / self.grid.spacing_mm[:, None])
        z = int(along[:, 2].argmax())
        y = max({0, 1, 2} - {z}, key=lambda axis: along[axis, 1])
        order = [z, y, 3 - z - y]
        array, steps = self.array.transpose(order), self.grid.steps_lps_mm[order]
        backwards = np.fliplr(steps).diagonal() < 0
        origin = self.grid.origin_lps_mm + (backwards * (np.array(array.shape) - 1)) @ steps
        grid = Grid(array.shape, origin, np.where(backwards[:, None], -steps, steps))
        return type(self)(np.flip(array, tuple(np.flatnonzero(backwards))), grid)

    def to_image(self) -> sitk.Image:
        array = self.array.view(np.uint8) if self.array.dtype == bool else self.array
        image = sitk.GetImageFromArray(array)
        origin, spacing, direction = self.grid.itk_geometry
        image.SetOrigin(origin)
        image.SetSpacing(spacing)
        image.SetDirection(direction)
        return image

    def with_array(self, array: np.ndarray) -> Volume:
        return Volume(array, self.grid)

    def crop(self, box: Box) -> Volume:
        return Volume(self.array[box], self.grid.crop(box))

    def around(self, lps_mm: ArrayLike, margin_mm: ArrayLike = 0.0) -> Volume:
        """The part that holds the points and a margin."""
        return self.crop(self.grid.box_around(lps_mm, margin_mm))

    def nearest(self, grid: Grid, *, fill: float = 0) -> Volume:
        """Labels or a mask on another grid; exact where the voxel centres coincide."""
        array = self._resample(grid, sitk.sitkNearestNeighbor, fill, sitk.sitkUnknown)
        return Volume(array.astype(self.array.dtype, copy=False), grid)

    def linear(self, grid: Grid, *, fill: float = 0) -> Volume:
        """Float32 values on another grid, averaged first where that grid is coarser."""
        bins = np.maximum(grid.spacing_mm / self.grid.spacing_mm + 0.3, 1).astype(int)
        array = self._resample(grid, sitk.sitkLinear, fill, sitk.sitkFloat32, bins)
        return Volume(array.astype(np.float32, copy=False), grid)

    def _resample(
        self, grid: Grid, interpolator: int, fill: float, pixel: int, bins: ArrayLike = 1
    ) -> np.ndarray:
        part = self.around(grid.corners_lps_mm, grid.spacing_mm.max())
        if not part.array.size or not np.prod(grid.shape):
            return np.full(grid.shape, fill)
        bins = np.minimum(bins, part.array.shape)
        if bins.max() == 1:
            image = part.to_image()
        else:
            if self.array.dtype != np.int16:  # a mask's mean needs fractions; whole HU will do
                part = part.with_array(part.array.astype(np.float32, copy=False))
            image = sitk.BinShrink(part.to_image(), bins[::-1].tolist())
        size = [int(count) for count in grid.shape[::-1]]
        result = sitk.Resample(
            image, size, sitk.Transform(), interpolator, *grid.itk_geometry, float(fill), pixel
        )
        return sitk.GetArrayFromImage(result)

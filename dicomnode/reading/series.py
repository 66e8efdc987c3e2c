"""One checked CT volume, and the way back from it to the images that it came from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from pydicom import Dataset

from dicomnode.reading.header import Plane
from dicomnode.reading.stack import Stack
from pipeline.reasons import Reason
from pipeline.volume import Grid, Volume


@dataclass(frozen=True, eq=False)
class Frame:
    dataset: Dataset  # as sent, without pixels; the frames of an Enhanced CT share one
    number: int | None  # from 1 within a multi-frame image
    image_number: int  # what a viewer shows: the frame number, or InstanceNumber
    plane: Plane
    grid: Grid  # (1, Rows, Columns), in the order that the pixels are stored


@dataclass(frozen=True, eq=False, kw_only=True)
class Series:
    name: str
    scan: Volume  # int16 HU in patient order: the source's own voxels, unless unevenly spaced
    source_grid: Grid  # the scan's voxels in the order that the source stores them
    frames: tuple[Frame, ...] = ()  # from feet to head; none for NIfTI and NRRD
    stack: Stack | None = None
    warnings: tuple[Reason, ...] = ()

    @property
    def uid(self) -> str | None:
        return self.stack.header.series_uid if self.stack else None

    @property
    def datasets(self) -> list[Dataset]:
        return list({id(frame.dataset): frame.dataset for frame in self.frames}.values())

    def to_frames(self, labels: Volume) -> dict[int, np.ndarray]:
        """Labels on any grid as arrays like the stored pixels, for each frame that holds any."""
        corners = labels.grid.corners_lps_mm
        slices = self.scan.grid.to_index(corners)[:, 0]
        margin_mm = labels.grid.spacing_mm.max()
        reach = margin_mm / self.scan.grid.spacing_mm[0]
        near = (self.frame_slices >= slices.min() - reach) & (
            self.frame_slices <= slices.max() + reach
        )
        arrays = {}
        for index in np.flatnonzero(near).tolist():
            grid = self.frames[index].grid
            box = (slice(0, 1), *grid.box_around(corners, margin_mm)[1:])
            array = np.zeros(grid.shape, labels.array.dtype)
            if array[box].size:
                array[box] = labels.nearest(grid.crop(box)).array
            if array.any():
                arrays[index] = array[0]
        return arrays

    def locate(self, lps_mm: ArrayLike) -> tuple[int, float, float]:
        """The nearest frame's index, column and row, with pixel centres at whole numbers."""
        index = int(np.abs(self.frame_slices - self.scan.grid.to_index(lps_mm)[0]).argmin())
        _, row, column = self.frames[index].grid.to_index(lps_mm)
        return index, float(column), float(row)

    @cached_property
    def frame_slices(self) -> np.ndarray:
        """Where each frame lies among the scan's slices."""
        origins = np.reshape([frame.grid.origin_lps_mm for frame in self.frames], (-1, 3))
        return self.scan.grid.to_index(origins)[:, 0]

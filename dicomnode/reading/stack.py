"""The slices of one volume, and the checks that their headers alone allow."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import median

import numpy as np

from dicomnode.reading.header import Header, Plane
from dicomnode.reading.limits import MAX_SLICES, MAX_VOXELS
from pipeline.reasons import Code, Reason

MIN_SLICES = 10  # 10 cm at the widest spacing that is accepted
SAME_POSITION_MM = 0.05
GAP_RATIO = 1.75  # one lost slice doubles a step; rounded positions and uneven feeds stay below
MAX_STEP_MM = 10.5  # a 10 mm node must show on some slice
MAX_UNSCANNED_MM = 5.0  # between thin slices, as in sampled high-resolution CT
_NEIGHBOURS = 3  # steps on each side that tell a gap from a change of spacing
_MIN_ALIGNMENT = 0.7  # cosine of the angle between the slices' normal and their line


@dataclass(frozen=True)
class Slice:
    path: Path
    header: Header
    frame: int  # from 0

    @property
    def plane(self) -> Plane:
        return self.header.planes[self.frame]


@dataclass(frozen=True, eq=False)
class Stack:
    """Parallel slices of one acquisition, from feet to head, each at a position of its own."""

    slices: tuple[Slice, ...]
    repeats: tuple[tuple[int, Slice], ...] = ()  # further images at the position of slices[i]
    part: str = ""  # tells apart the volumes of a series that holds several

    @property
    def header(self) -> Header:
        return self.slices[0].header

    @property
    def plane(self) -> Plane:
        return self.slices[0].plane

    @property
    def name(self) -> str:
        return "_".join(filter(None, [self.header.series_uid, self.part]))

    @property
    def files(self) -> tuple[Path, ...]:
        images = [*self.slices, *(repeat for _, repeat in self.repeats)]
        return tuple(dict.fromkeys(image.path for image in images))

    @property
    def digest(self) -> str:
        names = " ".join(f"{s.header.sop_instance_uid}/{s.frame}" for s in self.slices)
        return hashlib.sha256(names.encode()).hexdigest()

    @cached_property
    def positions_lps_mm(self) -> np.ndarray:
        return np.array([image.plane.position_lps_mm for image in self.slices])

    @cached_property
    def heights_mm(self) -> np.ndarray:
        """Distances along the slices' normal."""
        return self.positions_lps_mm @ normal_of(self.plane)

    @property
    def step_mm(self) -> float:
        return float(np.median(np.diff(self.heights_mm))) if len(self.slices) > 1 else 0.0

    @property
    def thickness_mm(self) -> float:
        return median(image.plane.thickness_mm or 0 for image in self.slices) or self.step_mm

    @property
    def length_mm(self) -> float:
        return float(np.ptp(self.heights_mm))


def normal_of(plane: Plane) -> np.ndarray:
    """The unit normal that points to the head."""
    normal = np.cross(plane.orientation[:3], plane.orientation[3:])
    return normal / np.linalg.norm(normal) * np.sign(normal[2])


def why_unusable(stack: Stack) -> Reason | None:
    count = len(stack.slices)
    if reason := why_wrong_size((count, stack.header.rows, stack.header.columns)):
        return reason
    if not _in_line(stack):
        return Reason(Code.INCONSISTENT_GEOMETRY, "The slices do not lie above one another.")
    steps_mm = np.diff(stack.heights_mm)
    if gaps := _gaps(steps_mm.tolist()):
        widest = max(gaps, key=lambda index: steps_mm[index])
        return Reason(
            Code.SLICE_GAP,
            f"Slices are missing in {len(gaps)} place{'s' * (len(gaps) > 1)}: the widest gap is "
            f"{steps_mm[widest]:.1f} mm at z = {stack.positions_lps_mm[widest, 2]:.1f} mm, in a "
            f"series spaced {stack.step_mm:.1f} mm.",
        )
    return why_too_sparse(float(steps_mm.max()), stack.thickness_mm, stack.step_mm)


def why_wrong_size(shape: tuple[int, ...]) -> Reason | None:
    count, rows, columns = shape
    if count < MIN_SLICES:
        return Reason(
            Code.TOO_FEW_SLICES,
            f"At least {MIN_SLICES} slices are needed; this series has {count}.",
        )
    if count > MAX_SLICES or count * rows * columns > MAX_VOXELS:
        return Reason(
            Code.TOO_LARGE,
            f"The volume has {count} slices of {columns} x {rows}; the limits are "
            f"{MAX_SLICES:,} slices and {MAX_VOXELS:,} voxels.",
        )
    return None


def why_too_sparse(widest_step_mm: float, thickness_mm: float, step_mm: float) -> Reason | None:
    if widest_step_mm > MAX_STEP_MM or step_mm - thickness_mm > MAX_UNSCANNED_MM:
        return Reason(
            Code.SLICE_GAP,
            f"Slices {thickness_mm:.1f} mm thick lie up to {widest_step_mm:.1f} mm apart, "
            "so nodes could hide between them.",
        )
    return None


def _gaps(steps_mm: list[float]) -> list[int]:
    """Steps far wider than those on both sides. A stretch of wider steps is uneven spacing."""

    def usual(index: int) -> float:
        before = steps_mm[max(0, index - _NEIGHBOURS) : index]
        after = steps_mm[index + 1 : index + 1 + _NEIGHBOURS]
        return max(median(side) for side in (before, after) if len(side) == _NEIGHBOURS)

    return [index for index, step in enumerate(steps_mm) if step > GAP_RATIO * usual(index)]


def _in_line(stack: Stack) -> bool:
    """Within half a pixel of one straight line, which gantry tilt may slant."""
    offsets = stack.positions_lps_mm - stack.positions_lps_mm[0]
    along = (stack.heights_mm - stack.heights_mm[0]) / stack.length_mm
    astray_mm = np.linalg.norm(offsets - np.outer(along, offsets[-1]), axis=1).max()
    return bool(
        astray_mm <= min(stack.plane.pixel_spacing_mm) / 2
        and stack.length_mm >= _MIN_ALIGNMENT * np.linalg.norm(offsets[-1])
    )

"""Instances into stacks. One series UID can hide several orientations, kernels and phases."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from dicomnode.reading.eligibility import why_ineligible, why_not_a_slice
from dicomnode.reading.header import Instance
from dicomnode.reading.stack import MIN_SLICES, SAME_POSITION_MM, Slice, Stack, normal_of

_SAME_GEOMETRY = 1e-3  # cosines and pixel spacings differ this much through rounding
# Step-and-shoot scanners number each table position as an acquisition. Blocks are one volume
# when they are short or near; a hole between them is then reported as a gap.
_SHORT_BLOCK_MM = 100.0
_NEAR_MM = 50.0
_SAME_CENTRE_MM = 1.0


def find_stacks(instances: Iterable[Instance]) -> list[Stack]:
    """The eligible images as stacks, whatever their order and however often each was sent."""
    unique = {(i.header.series_uid, i.header.sop_instance_uid): i for i in instances}
    slices = [
        Slice(path, header, frame)
        for _, (path, header) in sorted(unique.items())
        if not why_ineligible(header)
        for frame, plane in enumerate(header.planes)
        if not why_not_a_slice(header, plane)
    ]
    return [
        stack
        for series in _grouped(slices, lambda image: image.header.series_uid)
        for stack in _named([s for alike in _alike(series) for s in _acquisitions(alike)])
    ]


def _grouped(slices: Iterable[Slice], key: Callable[[Slice], Hashable]) -> list[list[Slice]]:
    groups = defaultdict(list)
    for image in slices:
        groups[key(image)].append(image)
    return list(groups.values())


def _alike(slices: list[Slice]) -> list[list[Slice]]:
    """By patient, matrix, kernel, orientation and pixel spacing."""
    seen: list[tuple[float, ...]] = []

    def key(image: Slice) -> Hashable:
        header, plane = image.header, image.plane
        geometry = plane.orientation + plane.pixel_spacing_mm
        for known in seen:
            if all(abs(a - b) < _SAME_GEOMETRY for a, b in zip(known, geometry, strict=True)):
                break
        else:
            seen.append(known := geometry)
        return header.study_uid, header.patient_id, header.rows, header.columns, plane.kernel, known

    return _grouped(slices, key)


def _acquisitions(slices: list[Slice]) -> list[Stack]:
    normal = normal_of(slices[0].plane)
    blocks = [
        block
        for group in _grouped(slices, lambda image: (image.plane.acquisition, image.plane.phase))
        for block in _passes(group, normal)
    ]
    chains: list[list[Stack]] = []
    for block in sorted(blocks, key=lambda block: (block.heights_mm[0], _number(block))):
        fitting = [chain for chain in chains if _continues(chain[-1], block)]
        if fitting:
            min(fitting, key=lambda chain: abs(_number(chain[-1]) - _number(block))).append(block)
        else:
            chains.append([block])
    return list(map(_joined, chains))


def _passes(slices: list[Slice], normal: np.ndarray) -> list[Stack]:
    """Part the volumes that cover the same positions under one acquisition number."""
    whole = _sorted(slices, normal)
    if len(whole.repeats) < MIN_SLICES:
        return [whole]
    for groups in (
        _grouped(slices, lambda image: image.plane.thickness_mm),
        _sweeps(slices, normal),
    ):
        parts = [_sorted(group, normal) for group in groups]
        if parts and all(len(part.slices) >= MIN_SLICES and not part.repeats for part in parts):
            return parts
    return [whole]


def _sweeps(slices: list[Slice], normal: np.ndarray) -> list[list[Slice]]:
    """Runs in which the table moves one way, in the order that the scanner numbered them."""
    by_number = {(image.header.instance_number or 0, image.frame): image for image in slices}
    if len(by_number) < len(slices):
        return []
    runs: list[list[Slice]] = [[]]
    heights: list[float] = []
    for _, image in sorted(by_number.items()):
        height = float(normal @ image.plane.position_lps_mm)
        if len(heights) > 1 and (height - heights[-1]) * (heights[1] - heights[0]) <= 0:
            runs.append([])
            heights = []
        runs[-1].append(image)
        heights.append(height)
    return runs


def _sorted(slices: list[Slice], normal: np.ndarray) -> Stack:
    heights = np.array([image.plane.position_lps_mm for image in slices]) @ normal
    kept: list[Slice] = []
    repeats = []
    last = -np.inf
    for index in np.argsort(heights, kind="stable"):
        if heights[index] - last < SAME_POSITION_MM:
            repeats.append((len(kept) - 1, slices[index]))
        else:
            kept.append(slices[index])
            last = heights[index]
    return Stack(tuple(kept), tuple(repeats))


def _number(block: Stack) -> int:
    return block.plane.acquisition or 0


def _continues(below: Stack, above: Stack) -> bool:
    offset = above.positions_lps_mm[0] - below.positions_lps_mm[-1]
    normal = normal_of(below.plane)
    rise_mm = offset @ normal
    if below.plane.phase != above.plane.phase or rise_mm <= -SAME_POSITION_MM:
        return False
    if rise_mm < SAME_POSITION_MM and min(len(below.slices), len(above.slices)) == 1:
        return False  # a second image of one position, not two blocks that share their border
    sideways_mm = min(np.linalg.norm(offset[:2]), np.linalg.norm(offset - rise_mm * normal))
    short = max(below.length_mm, above.length_mm) < _SHORT_BLOCK_MM
    return bool(sideways_mm < _SAME_CENTRE_MM and (short or rise_mm < _NEAR_MM))


def _joined(chain: list[Stack]) -> Stack:
    slices: list[Slice] = []
    repeats: list[tuple[int, Slice]] = []
    top_mm = -np.inf
    for block in chain:
        shared = int(block.heights_mm[0] - top_mm < SAME_POSITION_MM)
        repeats += [(len(slices) + i - shared, image) for i, image in block.repeats if i >= shared]
        slices += block.slices[shared:]
        top_mm = block.heights_mm[-1]
    return Stack(tuple(slices), tuple(repeats))


def _named(stacks: list[Stack]) -> Iterator[Stack]:
    """A series' only real volume keeps the plain series UID as its name."""
    stacks = sorted(stacks, key=lambda s: (_number(s), s.header.instance_number or 0, s.digest))
    volumes = [stack for stack in stacks if len(stack.slices) >= MIN_SLICES] or stacks
    used: Counter[str] = Counter()
    for stack in stacks:
        if volumes == [stack]:
            yield stack
            continue
        part = f"a{_number(stack)}"
        used[part] += 1
        yield replace(stack, part=part if used[part] == 1 else f"{part}-{used[part]}")

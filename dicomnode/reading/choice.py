"""Which of a study's series to analyse: the best axial one of each acquisition."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from dicomnode.reading.eligibility import is_derived, why_ineligible
from dicomnode.reading.header import Header, Instance
from dicomnode.reading.splitting import find_stacks
from dicomnode.reading.stack import Stack, why_unusable
from pipeline.reasons import Code, Reason

BEST_THICKNESS_MM = (1.0, 3.0)
POOR_THICKNESS_MM = 5.0  # RECIST 1.1 asks for 5 mm or less
_SAME_SCAN_S = 10  # contrast phases lie at least 20 s apart
_MIN_SHARED_LENGTH = 0.9
_FULL_FIELD_MM = 250.0  # narrower fields, as for the heart or spine, cut the hila off

_SHARP_WORDS = r"LUNG|BONE|EDGE|SHARP|HRCT"
_SHARP_KERNEL = re.compile(
    rf"{_SHARP_WORDS}"  # GE, United Imaging, and Philips' newer names
    r"|^[BIHUQ][A-Z]?[5-9]\d"  # Siemens: B70f, I50f, Bl57, Br64
    r"|^FC(3\d|5\d|8\d)"  # Canon: bone, lung and high resolution
    r"|^(D|E|L|Y[A-F]|Y-DETAIL)$"  # Philips
)


@dataclass(frozen=True)
class Skipped:
    name: str  # of the series or its part, or of a file that names no series
    header: Header | None
    reason: Reason


@dataclass(frozen=True)
class Choice:
    stacks: tuple[Stack, ...]
    skipped: tuple[Skipped, ...]


def choose(instances: Iterable[Instance]) -> Choice:
    """The stacks to analyse, and a reason for every other series or part of one."""
    instances = list(instances)
    stacks = find_stacks(instances)
    with_slices = {stack.header.series_uid for stack in stacks}
    skipped = {}
    for _, header in instances:
        if reason := why_ineligible(header):
            name = header.series_uid
            if name in with_slices:
                name += f"_{reason.code}"
                reason = Reason(reason.code, f"Part of the series is left out. {reason.message}")
            skipped[name] = Skipped(name, header, reason)
    studies = defaultdict(list)
    for stack in stacks:
        if reason := why_unusable(stack):
            skipped[stack.name] = Skipped(stack.name, stack.header, reason)
        else:
            studies[stack.header.study_uid].append(stack)
    chosen = []
    for study in studies.values():
        kept: list[Stack] = []
        for stack in sorted(study, key=_rank):
            if better := next((other for other in kept if supersedes(other, stack)), None):
                skipped[stack.name] = Skipped(stack.name, stack.header, passed_over_for(better))
            else:
                kept.append(stack)
        chosen += sorted(kept, key=lambda stack: (stack.header.series_number or 0, stack.name))
    return Choice(tuple(chosen), tuple(skipped.values()))


def passed_over_for(better: Stack) -> Reason:
    number = better.header.series_number
    return Reason(
        Code.BETTER_SERIES,
        f"{'Another series' if number is None else f'Series {number}'} shows the same acquisition "
        f"better ({'sharp' if is_sharp(better) else 'soft'} kernel, {better.thickness_mm:g} mm).",
    )


def is_sharp(stack: Stack) -> bool:
    if kernel := stack.plane.kernel.upper():
        return bool(_SHARP_KERNEL.search(kernel))
    return bool(re.search(_SHARP_WORDS, stack.header.series_description.upper()))


def is_poor(stack: Stack) -> bool:
    """Worth analysing only if nothing better comes."""
    return is_sharp(stack) or round(stack.thickness_mm, 1) > POOR_THICKNESS_MM


def supersedes(better: Stack, other: Stack) -> bool:
    """Series that differ in nothing that we rank, as the phases of a 4D CT, are all analysed."""
    return _rank(better) < _rank(other) and _same_scan(better, other) and _covers(better, other)


def _rank(stack: Stack) -> tuple[bool, float, bool, float, float, str]:
    low_mm, high_mm = BEST_THICKNESS_MM
    thickness_mm = round(stack.thickness_mm, 2)
    return (
        is_sharp(stack),
        max(low_mm - thickness_mm, thickness_mm - high_mm, 0),
        is_derived(stack.plane),
        abs(thickness_mm - (low_mm + high_mm) / 2),
        round(stack.step_mm, 1),
        stack.plane.kernel,  # within a vendor's family, the softer kernel has the lower number
    )


def _same_scan(one: Stack, other: Stack) -> bool:
    """Some scanners number every series' acquisition 1, so the clock must agree too."""

    def identity(stack: Stack) -> tuple[str, str, bool]:
        header = stack.header
        return header.study_uid, header.frame_of_reference_uid, header.contrast_agent

    if identity(one) != identity(other):
        return False
    numbers = [{s.plane.acquisition for s in stack.slices} - {None} for stack in (one, other)]
    if all(numbers) and numbers[0].isdisjoint(numbers[1]):
        return False
    times = [
        [s.plane.time_of_day_s for s in stack.slices if s.plane.time_of_day_s is not None]
        for stack in (one, other)
    ]
    return not all(times) or max(map(min, times)) - min(map(max, times)) <= _SAME_SCAN_S


def _covers(one: Stack, other: Stack) -> bool:
    def field_mm(stack: Stack) -> float:
        return min(stack.header.columns * stack.plane.pixel_spacing_mm[1], _FULL_FIELD_MM)

    low, high = one.positions_lps_mm[[0, -1], 2]
    other_low, other_high = other.positions_lps_mm[[0, -1], 2]
    shared_mm = min(high, other_high) - max(low, other_low)
    return bool(
        shared_mm >= _MIN_SHARED_LENGTH * (other_high - other_low)
        and round(field_mm(one)) >= round(field_mm(other))
    )

"""Earlier results: which may serve as the prior, and which nodes a revision has in common."""

import json
import math
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from datetime import date
from functools import partial
from pathlib import Path

import pipeline
from dicomnode import reading, results
from dicomnode.reading import Stack
from dicomnode.reading.inputs import walk
from dicomnode.results.header import describe_source
from dicomnode.results.objects import FINDINGS_FILE
from dicomnode.results.record import Source
from pipeline.findings import Findings, Lesion, Prior
from pipeline.options import Options
from pipeline.reasons import Code, Refusal

__all__ = ["find_prior", "keep_tracking"]


@dataclass(frozen=True)
class _Visit:
    source: Source
    merit: tuple[float, ...]  # decides between those of one day
    findings: Callable[[], Findings]


def find_prior(path: Path, current: Stack | Path, options: Options) -> Prior:
    """The same patient's latest earlier visit under `path`. Images are analysed on the spot.

    Raises Refusal if there is none, with a message fit for a warning.
    """
    if isinstance(current, Path):
        raise _unused("NIfTI and NRRD files name no patient or date to check it against")
    now = _source_of(current)
    if not (now.patient_id and now.study_date):
        raise _unused("this scan has no patient ID or no study date to check it against")
    with tempfile.TemporaryDirectory() as scratch:
        visits = list(_results(path))
        if not any(_patient(visit.source) == _patient(now) for visit in visits):
            visits += _images(path, options, Path(scratch))
        if not visits:
            raise _unused("it holds neither a result nor a usable CT series")
        own = [visit for visit in visits if _patient(visit.source) == _patient(now)]
        if not own:
            raise _unused("it has another patient ID or issuer")
        earlier = [
            (date.fromisoformat(day), visit)
            for visit in own
            if (day := visit.source.study_date)
            and day < now.study_date
            and visit.source.study_instance_uid != now.study_instance_uid
        ]
        trouble = "it is not a study from an earlier day"
        for when, visit in sorted(earlier, key=lambda p: (p[0], p[1].merit), reverse=True):
            try:
                return Prior(visit.findings(), when)
            except Refusal as refusal:
                trouble = f"it could not be analysed ({refusal.reason.code})"
        raise _unused(trouble)


def keep_tracking(findings: Findings, replaced: Findings) -> Findings:
    """A lesion whose centre lies within one of the replaced revision keeps that one's UID."""
    taken = {lesion.tracking_uid for lesion in findings.lesions}
    free = [lesion for lesion in replaced.lesions if lesion.tracking_uid not in taken]

    def tracked[AnyLesion: Lesion](lesion: AnyLesion) -> AnyLesion:
        def distance_mm(other: Lesion) -> float:
            return math.dist(lesion.centroid_lps_mm, other.centroid_lps_mm)

        same = min(free, key=distance_mm, default=None)
        if lesion.tracking_uid or not same or distance_mm(same) > same.short_axis_mm / 2:
            return lesion
        free.remove(same)
        return replace(lesion, tracking_uid=same.tracking_uid)

    nodes, masses = tuple(map(tracked, findings.nodes)), tuple(map(tracked, findings.masses))
    return replace(findings, nodes=nodes, masses=masses)


def _unused(why: str) -> Refusal:
    return Refusal(Code.PRIOR_NOT_USED, f"The prior was not used: {why}.")


def _patient(source: Source) -> tuple[str, str]:
    return source.patient_id or "", source.issuer_of_patient_id or ""


def _source_of(stack: Stack) -> Source:
    return describe_source(reading.read_dataset(stack.slices[0].path))


def _results(path: Path) -> Iterator[_Visit]:
    """Only the plain fields are read here: the folder may hold a whole cohort's results."""
    for file in walk(path):
        if file.name == FINDINGS_FILE and not file.parent.name.endswith(".partial"):
            with suppress(OSError, ValueError, KeyError, TypeError):
                plain = json.loads(file.read_bytes())
                source = Source(**{field.name: plain[field.name] for field in fields(Source)})
                merit = plain["reviewed"], -len(plain["stations_not_assessed"]), plain["revision"]
                yield _Visit(source, merit, partial(results.read_findings, file.parent))


def _images(path: Path, options: Options, scratch: Path) -> Iterator[_Visit]:
    for stack in reading.choose(reading.find_inputs([path], scratch).instances).stacks:
        merit = not reading.is_poor(stack), stack.header.contrast_agent, stack.length_mm
        yield _Visit(_source_of(stack), merit, partial(_analysed, stack, options, scratch))


def _analysed(stack: Stack, options: Options, scratch: Path) -> Findings:
    series = reading.load_series(stack)
    plain = replace(options, tumor_side=None, features=False, malignancy_model=None)
    findings = pipeline.analyze(series.scan, plain)
    return results.write_results(scratch / "result", findings, series).findings  # with UIDs

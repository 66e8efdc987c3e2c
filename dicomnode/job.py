"""Series files in, result files out: what `analyze`, `serve` and cluster workers all run.

The listener imports this module for its types, so the analysis is imported only when it runs.
"""

import shutil
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto
from pathlib import Path
from typing import TYPE_CHECKING

from dicomnode.reading import Stack, read_dataset
from dicomnode.results.objects import Kind, ResultObject, Revision
from pipeline.options import Options
from pipeline.reasons import Code, Reason, Refusal
from pipeline.stopwatch import Stopwatch

if TYPE_CHECKING:
    from dicomnode.results.record import Record

__all__ = ["Job", "Outcome", "Status", "fail_job", "run_job", "warm_up"]

# No "not analysed" picture: the series is no chest CT, or the mistake is in the request.
_NO_PICTURE = {Code.NOT_CHEST, Code.TOO_FEW_SLICES, Code.BAD_CONTOURS}
_FROM_A_CHEST = {Code.NO_CARINA, Code.IMPLAUSIBLE_ANATOMY}  # lungs have been seen
_OTHER_BODY_PARTS = {"HEAD", "BRAIN", "SKULL", "PELVIS", "HIP", "EXTREMITY", "KNEE", "FOOT", "HAND"}


@dataclass(frozen=True, kw_only=True)
class Job:
    source: Stack | Path  # DICOM slices, or a NIfTI or NRRD file
    out: Path
    options: Options = field(default_factory=Options)
    contours: Path | None = None
    prior: Path | None = None  # earlier results or DICOM images, in a folder at any depth
    maps: bool = False
    revision: int = 1
    predecessor: Path | None = None  # the result folder that this revision replaces


class Status(StrEnum):
    ANALYSED = auto()
    REFUSED = auto()  # the input cannot be judged: trying again will not help
    FAILED = auto()  # a fault of ours, or of the installation


@dataclass(frozen=True, kw_only=True)
class Outcome:
    status: Status
    reason: Reason | None = None
    files: dict[Kind, tuple[Path, ...]] = field(default_factory=dict)  # to send
    node_count: int = 0
    enlarged_count: int = 0
    mass_count: int = 0
    largest_short_axis_mm: float | None = None
    stations_not_assessed: tuple[str, ...] = ()
    warnings: tuple[Reason, ...] = ()
    trace: str = field(default="", repr=False)  # of a fault; may quote patient data: never log it

    @classmethod
    def of(cls, record: Record, folder: Path) -> Outcome:
        from pipeline.findings import Recist

        findings = record.findings
        return cls(
            status=Status.ANALYSED,
            files=_by_kind(record.objects, folder),
            node_count=len(findings.nodes),
            enlarged_count=sum(node.recist is not Recist.NORMAL for node in findings.nodes),
            mass_count=len(findings.masses),
            largest_short_axis_mm=max((n.short_axis_mm for n in findings.nodes), default=None),
            stations_not_assessed=findings.stations_not_assessed,
            warnings=findings.warnings,
        )


def run_job(job: Job, progress: Callable[[str], None] | None = None) -> Outcome:
    """Never raises. A new folder appears whole; in any, findings.json comes last."""
    try:
        return Outcome.of(_analyse(job, progress), job.out)
    except Refusal as refusal:
        status = Status.FAILED if refusal.reason.code is Code.BAD_MODEL else Status.REFUSED
        return _not_analysed(job, status, refusal.reason)
    except Exception as error:
        outcome = fail_job(job, Reason(Code.ANALYSIS_FAILED, _describe(error)))
        return replace(outcome, trace=traceback.format_exc())


def fail_job(job: Job, reason: Reason) -> Outcome:
    """End a job whose worker was lost. Reads one header and no pixels."""
    return _not_analysed(job, Status.FAILED, reason)


def warm_up(options: Options) -> None:
    """Import and load what the first job would. Raises Refusal for a missing or damaged model."""
    import dicomnode.reading.loading
    import dicomnode.results.write  # noqa: F401
    from pipeline import analysis

    analysis.cached_method(options.method, options.models)
    analysis.FeatureStage.from_options(options)


def _analyse(job: Job, progress: Callable[[str], None] | None) -> Record:
    import pipeline
    from dicomnode import history, reading, results

    stage = Stopwatch(progress)
    prior = None
    notes: tuple[Reason, ...] = ()
    if job.prior:
        with stage("prior"):
            try:
                prior = history.find_prior(job.prior, job.source, job.options)
            except Refusal as refusal:
                notes = (Reason(Code.PRIOR_NOT_USED, refusal.reason.message),)
    with stage("reading"):
        series = reading.load_series(job.source)
        contours = reading.read_contours(job.contours, series) if job.contours else None
    findings = pipeline.analyze(
        series.scan, job.options, contours=contours, prior=prior, progress=progress
    )
    replaced = _predecessor(job)
    findings = replace(
        history.keep_tracking(findings, replaced.findings) if replaced else findings,
        warnings=(*series.warnings, *findings.warnings, *notes),
        timings_s=stage.timings_s | findings.timings_s,
    )
    with stage("results"), _staged(job.out) as folder:
        revision = Revision(job.revision, replaced.objects if replaced else ())
        return results.write_results(folder, findings, series, revision=revision, maps=job.maps)


def _predecessor(job: Job) -> Record | None:
    from dicomnode.results import read_record

    with suppress(Refusal):  # it was a "not analysed" picture, which has no record
        return read_record(job.predecessor) if job.predecessor else None
    return None


def _not_analysed(job: Job, status: Status, reason: Reason) -> Outcome:
    """A chest CT gets a picture that says so: in a PACS, silence reads as "nothing found"."""
    outcome = Outcome(status=status, reason=reason)
    if isinstance(job.source, Path) or reason.code in _NO_PICTURE:
        return outcome
    try:
        from dicomnode.results import write_not_analysed

        header = read_dataset(job.source.slices[0].path)
        elsewhere = str(header.get("BodyPartExamined")).upper() in _OTHER_BODY_PARTS
        if elsewhere and reason.code not in _FROM_A_CHEST:
            return outcome
        with _staged(job.out) as folder:
            picture = write_not_analysed(folder, header, reason, revision=Revision(job.revision))
    except Exception:  # a full disk or a damaged header, which the reason already names
        return replace(outcome, trace=traceback.format_exc())
    return replace(outcome, files=_by_kind((picture,), job.out))


@contextmanager
def _staged(out: Path) -> Iterator[Path]:
    """An existing folder is written in place, since it may hold files that are not ours."""
    if out.exists():
        yield out
        return
    staging = out.with_name(f".{out.name}.partial")
    shutil.rmtree(staging, ignore_errors=True)
    try:
        yield staging
        staging.rename(out)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _by_kind(objects: tuple[ResultObject, ...], folder: Path) -> dict[Kind, tuple[Path, ...]]:
    kinds = dict.fromkeys(item.kind for item in objects)
    return {kind: tuple(folder / o.path for o in objects if o.kind is kind) for kind in kinds}


def _describe(error: Exception) -> str:
    """Where it happened, and not the exception's own words, which may quote patient data."""
    if isinstance(error, OSError) and error.strerror:
        return f"The analysis failed: {error.strerror}."
    if isinstance(error, MemoryError):
        return "The analysis ran out of memory."
    place = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{Path(place.filename).name}, line {place.lineno}"
    return (
        f"The analysis failed through a fault in the software ({type(error).__name__} in {where})."
    )

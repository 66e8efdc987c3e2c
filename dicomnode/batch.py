"""Many series: plan the jobs, run or resume each, and gather the results."""

import hashlib
import json
import re
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, as_completed
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from dicomnode import __version__, results
from dicomnode.executors import WorkerLost
from dicomnode.job import Job, Outcome, Status, fail_job, run_job
from dicomnode.reading import (
    Inputs,
    Skipped,
    Stack,
    choose,
    find_stacks,
    why_unusable,
)
from dicomnode.reading.contour_objects import References
from dicomnode.reading.inputs import volume_stem, walk
from dicomnode.results.objects import FINDINGS_FILE
from pipeline.reasons import Code, Reason, Refusal

__all__ = ["Done", "Plan", "plan", "run_all", "run_one", "write_tables"]

NODES_FILE, SERIES_FILE = "nodes.csv", "batch.json"
_STAMP_FILE = ".inputs"
_SCHEMA = 1
_CHUNK_BYTES = 2**20


@dataclass(frozen=True)
class Plan:
    jobs: tuple[Job, ...]
    skipped: tuple[Skipped, ...]


@dataclass(frozen=True)
class Done:
    job: Job
    outcome: Outcome
    reused: bool = False


def plan(inputs: Inputs, template: Job) -> Plan:
    """A job like `template` for each series, with a folder of its own under `template.out`."""
    choice = choose(inputs.instances)
    sources: list[Stack | Path] = [*choice.stacks, *inputs.volumes]
    skipped = [*choice.skipped, *inputs.skipped]
    if template.contours:
        sources = _contoured(template.contours, sources, inputs)
        skipped = [] if sources else skipped
    names = map(_folder_name, sources)
    jobs = [
        replace(template, source=source, out=template.out / name)
        for source, name in zip(sources, _distinct(names), strict=True)
    ]
    return Plan(tuple(jobs), tuple(skipped))


def run_one(job: Job, progress: Callable[[str], None] | None = None) -> Done:
    """Analyse afresh, and leave a stamp by which a later batch knows the result."""
    return _run_and_stamp(job, _fingerprint(job), progress)


def run_all(jobs: Iterable[Job], executor: Executor) -> Iterator[Done]:
    """As each ends. A result is reused only if all that it was made from is unchanged."""
    futures = {executor.submit(_resume, job): job for job in jobs}
    for future in as_completed(futures):
        job = futures.pop(future)
        error = future.exception()
        yield Done(job, *(_lost(job, error) if error else future.result()))


def write_tables(out: Path, done: Sequence[Done], skipped: Sequence[Skipped]) -> None:
    """Every node, and every series: one without a row may have no nodes, or no analysis."""
    done = sorted(done, key=lambda each: each.job.out)
    folders = [each.job.out for each in done if each.outcome.status is Status.ANALYSED]
    partial = out / f".{NODES_FILE}.partial"
    with partial.open("w", newline="", encoding="utf-8-sig") as stream:
        results.write_csv(stream, ((f.name, results.read_record(f)) for f in folders))
    partial.replace(out / NODES_FILE)
    series = [
        {
            "name": each.job.out.name,
            "status": each.outcome.status,
            "reason": asdict(each.outcome.reason) if each.outcome.reason else None,
            "nodes": each.outcome.node_count if each.job.out in folders else None,
            "masses": each.outcome.mass_count if each.job.out in folders else None,
        }
        for each in done
    ]
    series += [{"name": s.name, "status": "skipped", "reason": asdict(s.reason)} for s in skipped]
    partial.write_text(json.dumps({"schema": _SCHEMA, "series": series}, indent=2) + "\n")
    partial.replace(out / SERIES_FILE)


def _contoured(contours: Path, sources: list[Stack | Path], inputs: Inputs) -> list[Stack | Path]:
    """The one series that the contours were drawn on, even if it is not the best of its scan."""
    stacks = [stack for stack in find_stacks(inputs.instances) if not why_unusable(stack)]
    if stacks and not volume_stem(contours):
        references = References.read(contours)
        drawn_on = [stack for stack in stacks if not references.mismatch(stack)]
        if not drawn_on:
            raise Refusal(Code.BAD_CONTOURS, str(references.mismatch(stacks[0])))
        chosen = {source.name for source in sources}
        sources = [stack for stack in drawn_on if stack.name in chosen] or [*drawn_on]
    sources = [source for source in sources if source != contours]
    if len(sources) > 1:
        raise Refusal(
            Code.BAD_CONTOURS,
            f"The input holds {len(sources)} series, and the contours do not say which is theirs. "
            "Give that series alone.",
        )
    return sources


def _folder_name(source: Stack | Path) -> str:
    if isinstance(source, Stack):
        return source.name
    stem = volume_stem(source) or ""
    return re.sub(r"[^\w.-]|^[.-]|^$", "_", stem)


def _distinct(names: Iterable[str]) -> Iterator[str]:
    """Cohorts often call every scan ct.nii.gz. Some file systems ignore case."""
    seen: Counter[str] = Counter()
    for name in names:
        seen[name.lower()] += 1
        yield name if seen[name.lower()] == 1 else f"{name}~{seen[name.lower()]}"


def _resume(job: Job) -> tuple[Outcome, bool]:
    """The outcome, and whether it is an earlier run's."""
    fingerprint = _fingerprint(job)
    if earlier := _earlier(job, fingerprint):
        return earlier, True
    return _run_and_stamp(job, fingerprint).outcome, False


def _earlier(job: Job, fingerprint: str | None) -> Outcome | None:
    with suppress(OSError, Refusal):
        if fingerprint and (job.out / _STAMP_FILE).read_bytes() == _stamp(job, fingerprint):
            outcome = Outcome.of(results.read_record(job.out), job.out)
            if all(path.exists() for paths in outcome.files.values() for path in paths):
                return outcome
    return None


def _lost(job: Job, error: BaseException) -> tuple[Outcome, bool]:
    """A cluster that goes down must not cost the results of earlier runs."""
    if earlier := _earlier(job, _fingerprint(job)):
        return earlier, True
    message = (
        str(error)
        if isinstance(error, WorkerLost)
        else f"A worker could not run the job: {error!r}"
    )
    return fail_job(job, Reason(Code.ANALYSIS_FAILED, message)), False


def _run_and_stamp(
    job: Job, fingerprint: str | None, progress: Callable[[str], None] | None = None
) -> Done:
    outcome = run_job(job, progress)
    if fingerprint and outcome.status is Status.ANALYSED:
        with suppress(OSError):  # without it, the series is merely analysed again
            (job.out / _STAMP_FILE).write_bytes(_stamp(job, fingerprint))
    return Done(job, outcome)


def _stamp(job: Job, fingerprint: str) -> bytes:
    """Covers the result too, so that one written by any other means is never taken for ours."""
    return f"{fingerprint} {_checksum(job.out / FINDINGS_FILE)}\n".encode()


def _fingerprint(job: Job) -> str | None:
    """Of the software, the options, and the content of every file that the job reads."""
    options = job.options
    folders = options.models / options.method, options.malignancy_model, job.contours
    images = job.source.files if isinstance(job.source, Stack) else [job.source]
    try:
        parts = [
            __version__,
            repr(replace(options, models=Path(), malignancy_model=None)),
            job.maps,
            [_checksum(path) for path in images],
            [[_checksum(path) for path in walk(folder)] if folder else None for folder in folders],
            [_identity(path) for path in walk(job.prior)] if job.prior else None,
        ]
    except OSError:
        return None  # the job will name the trouble
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _identity(path: Path) -> tuple[str, int, int]:
    """A prior folder can be a whole cohort: too much to read for every job."""
    return str(path), path.stat().st_size, path.stat().st_mtime_ns


def _checksum(path: Path) -> str:
    crc = 0
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            crc = zlib.crc32(chunk, crc)
        return f"{file.tell()}:{crc:08x}"

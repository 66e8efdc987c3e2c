"""What `analyze` does once its arguments are parsed, and what it shows meanwhile."""

import atexit
import gc
import os
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

from dicomnode import batch, results
from dicomnode.cli.printing import line, print_findings
from dicomnode.cli.terminal import FAULT, REFUSED
from dicomnode.executors import make_executor
from dicomnode.job import Job, Status, warm_up
from dicomnode.reading import Stack, find_inputs
from pipeline.reasons import Code, Reason, Refusal

_BYTES_PER_WORKER = 3 * 2**30
_MAX_DEFAULT_WORKERS = 8
_CLUSTER_JOBS_AT_ONCE = 256


def run(inputs: list[Path], template: Job, workers: int | None, cluster: str | None) -> int:
    """The exit code."""
    atexit.register(gc.freeze)  # a last search of the libraries for garbage takes 0.4 s
    errors = Console(stderr=True)
    try:
        with _scratch(template.out) as scratch:
            with errors.status("Reading headers"):
                plan = batch.plan(find_inputs(inputs, scratch, leave_out=template.out), template)
            for skipped in plan.skipped:
                line(errors, _explained(skipped.reason, skipped.name), "yellow")
            if not plan.jobs:
                return REFUSED
            with errors.status("Loading the models"):
                warm_up(template.options)
            if len(plan.jobs) == 1 and not cluster:
                done = [_run_here(plan.jobs[0], errors)]
            else:
                done = _run_batch(plan.jobs, workers, cluster, errors)
        counts = Counter(each.outcome.status for each in done)
        if counts[Status.ANALYSED] or len(done) > 1:
            batch.write_tables(template.out, done, plan.skipped)
    except Refusal as refusal:
        line(errors, str(refusal), "red")
        return REFUSED
    except OSError as error:  # the output folder, or the cluster
        line(errors, f"{Code.ANALYSIS_FAILED}: {error}", "red")
        return FAULT
    if len(done) > 1:
        summary = ", ".join(f"{counts[status]} {status}" for status in Status)
        line(Console(), f"{summary}. All nodes: {template.out / batch.NODES_FILE}", "bold")
        line(Console(), results.NOTICE, "dim")
    if counts[Status.FAILED]:
        return FAULT
    return 0 if counts[Status.ANALYSED] else REFUSED


@contextmanager
def _scratch(out: Path) -> Iterator[Path]:
    """For expanded zips: under `out`, which has room and which a cluster's workers can see."""
    new = not out.exists()
    out.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(dir=out, prefix=".unzipped-") as folder:
            yield Path(folder)
    finally:
        if new and not any(out.iterdir()):
            out.rmdir()


def _run_here(job: Job, errors: Console) -> batch.Done:
    """In this process, where the imports and the models are already paid for."""
    with errors.status("Analysing") as status:
        done = batch.run_one(job, lambda stage: status.update(f"Analysing: {stage}"))
    if done.outcome.status is Status.ANALYSED:
        console = Console()
        line(console, _title(job), "bold")
        print_findings(console, results.read_record(job.out))
        line(console, f"Results: {job.out}")
    else:
        _report_trouble(done, errors)
    return done


def _run_batch(
    jobs: Sequence[Job], workers: int | None, cluster: str | None, errors: Console
) -> list[batch.Done]:
    workers = workers or (_CLUSTER_JOBS_AT_ONCE if cluster else _workers_that_fit())
    executor = make_executor(
        workers=min(workers, len(jobs)),
        cluster=cluster,
        initializer=partial(warm_up, jobs[0].options),
    )
    console = Console()
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TimeRemainingColumn()
    done: list[batch.Done] = []
    try:
        with Progress(*columns, console=console, transient=True) as progress:
            for each in progress.track(batch.run_all(jobs, executor), len(jobs)):
                done.append(each)
                if each.outcome.status is Status.ANALYSED:
                    line(console, f"[{len(done)}/{len(jobs)}] {_title(each.job)}: {_counts(each)}")
                else:
                    _report_trouble(each, errors)
    finally:
        executor.shutdown(wait=False, cancel_futures=True)
    return done


def _workers_that_fit() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return max(1, min(cores or 1, memory_bytes // _BYTES_PER_WORKER, _MAX_DEFAULT_WORKERS))


def _title(job: Job) -> str:
    if isinstance(job.source, Stack) and job.source.header.series_description:
        return f"{job.out.name} ({job.source.header.series_description})"
    return job.out.name


def _counts(done: batch.Done) -> str:
    outcome = done.outcome
    parts = [f"nodes {outcome.node_count}", f"enlarged {outcome.enlarged_count}"]
    parts += [f"masses {outcome.mass_count}"] * bool(outcome.mass_count)
    parts += [warning.code for warning in outcome.warnings]
    return ", ".join(parts) + " (from an earlier run)" * done.reused


def _explained(reason: Reason, name: str) -> str:
    return f"{reason.code}: {reason.message} [{name}]"


def _report_trouble(done: batch.Done, errors: Console) -> None:
    if done.outcome.status is Status.FAILED:
        for text in done.outcome.trace.splitlines():
            line(errors, text, "dim")
    if done.outcome.reason:
        line(errors, _explained(done.outcome.reason, _title(done.job)), "red")

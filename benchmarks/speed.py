"""Every interface and stage beside its baseline, in one run.

    python -m benchmarks.speed LARGE SMALL [--only PART]...

LARGE and SMALL are folders of one chest CT each, of about 300 and of 100 to 150 slices. The
baseline for a scan is the time that SimpleITK takes just to read it; for the light commands, it is
an empty Python process.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

import pydicom
import SimpleITK as sitk

import pipeline
from dicomnode.service.node import Node
from dicomnode.service.rehearsal import send
from dicomnode.service.settings import Address, NodeSettings
from dicomnode.service.stand_in import StandInPacs
from dicomnode.service.states import FINISHED, State
from dicomnode.synthetic import ct_datasets
from pipeline.volume import Volume
from tests.peers import wait_until

COMMAND = Path(sys.executable).with_name("mediastinode")
WHOLE_BODY_SLICES = 3000
SUSTAINED_SERIES = 8


def read(folder: Path) -> sitk.Image:
    return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


@cache
def baseline_s(folder: Path) -> float:
    return seconds(lambda: read(folder), 3)


def show(name: str, own_s: float, other_s: float, note: str = "") -> None:
    print(f"{name:44}{own_s:7.2f} s{own_s / other_s:7.1f} x {other_s:.2f} s  {note}", flush=True)


def run(*arguments: object) -> tuple[float, float]:
    """Seconds, and peak memory in GB as GNU time would give it."""
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, arguments)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {arguments}")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def light_commands(scratch: Path) -> None:
    python_s = seconds(lambda: run(sys.executable, "-c", ""), 5)
    with Node(NodeSettings.model_validate({"data_dir": scratch, "dicom": {"port": 0}})):
        pass  # leaves a ledger for `jobs`
    for words in ("--help", f"jobs --data-dir {scratch}", f"check --data-dir {scratch}"):
        own_s = seconds(lambda words=words: run(COMMAND, *words.split()), 5)
        show(words.split()[0], own_s, python_s)


def command(name: str, folder: Path, scratch: Path, *options: str) -> None:
    """The median of three runs, and the slowest."""
    outs = [Path(tempfile.mkdtemp(dir=scratch)) for _ in range(3)]
    runs = sorted((*run(COMMAND, "analyze", folder, "--out", out, *options), out) for out in outs)
    own_s, peak_gb, out = runs[1]
    size_mb = sum(path.stat().st_size for path in out.rglob("*.dcm")) / 1e6
    note = f"{peak_gb:.1f} GB, results {size_mb:.0f} MB, slowest {runs[-1][0]:.1f} s"
    show(name, own_s, baseline_s(folder), note)
    stages = json.loads(next(out.glob("*/findings.json")).read_text())["timings_s"]
    for stage, stage_s in {
        **stages,
        "start, imports, headers": own_s - sum(stages.values()),
    }.items():
        show(f"    {stage}", stage_s, baseline_s(folder))


def in_python(name: str, folder: Path) -> None:
    image = read(folder)
    pipeline.analyze(image)
    show(
        f"pipeline.analyze, warm, {name}",
        seconds(lambda: pipeline.analyze(image)),
        baseline_s(folder),
    )


def node(large: Path, small: Path, scratch: Path) -> None:
    """From a series being complete to its last result stored, and a queue of small series."""
    with StandInPacs(scratch / "pacs") as pacs:
        settings = {
            "data_dir": scratch / "node",
            "dicom": {"port": 0},
            "completion": {
                "quiet_seconds": 3600,
                "poor_series_seconds": 3600,
                "doubt_seconds": 3600,
            },
            "destinations": {"pacs": {"address": pacs.address}},
        }
        with Node(NodeSettings.model_validate(settings)) as running:
            address = Address(ae_title="MEDIASTINODE", host="127.0.0.1", port=running.port)

            def work_off(folder: Path, copies: int) -> float:
                scan = Volume.from_image(read(folder))
                for _ in range(copies):
                    patient = pydicom.uid.generate_uid()
                    send(ct_datasets(scan, seed=patient, patient_id=patient), address)
                start = time.perf_counter()
                running.intake.seal(
                    [s.id for s in running.ledger.select("1") if s.state not in FINISHED]
                )
                wait_until(
                    lambda: all(s.state in FINISHED for s in running.ledger.select("1")), 900
                )
                assert all(series.state is State.DONE for series in running.ledger.select("1"))
                return (time.perf_counter() - start) / copies

            work_off(small, 1)
            show("warm node, large", work_off(large, 1), baseline_s(large))
            each_s = work_off(small, SUSTAINED_SERIES)
            show("sustained, small", each_s, baseline_s(small), f"{3600 / each_s:.0f} an hour")


def whole_body(large: Path, scratch: Path) -> None:
    folder = scratch / "whole-body"
    stretch = ("--slices", WHOLE_BODY_SLICES, "--keep", folder)
    run(sys.executable, "-m", "benchmarks.reading", large, *stretch)
    command(f"analyze, {WHOLE_BODY_SLICES} slices", folder, scratch)


def main() -> None:
    parts: dict[str, Callable[[Path], object]] = {
        "commands": light_commands,
        "analyze": lambda scratch: [command(f"analyze, {n}", f, scratch) for n, f in scans.items()],
        "paper": lambda scratch: command(
            "analyze --method paper, large", given.large, scratch, "--method", "paper"
        ),
        "whole-body": lambda scratch: whole_body(given.large, scratch),
        "python": lambda _: [in_python(name, folder) for name, folder in scans.items()],
        "node": lambda scratch: node(given.large, given.small, scratch),
        "console": lambda _: subprocess.run([sys.executable, "-m", "benchmarks.console"]),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("large", type=Path)
    parser.add_argument("small", type=Path)
    parser.add_argument("--only", action="append", choices=parts)
    given = parser.parse_args()
    scans = {"large": given.large, "small": given.small}
    for name in given.only or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))


if __name__ == "__main__":
    main()

"""The real pipeline, on a real Dask cluster on loopback."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from pydicom import uid
from typer.testing import CliRunner

from dicomnode.cli.main import app
from dicomnode.executors import WorkerLost, make_executor
from dicomnode.synthetic import ct_datasets
from pipeline.phantom import make_phantom
from tests.dicomnode.sent import enhanced, save, save_as, series, turned
from tests.peers import wait_until

distributed = pytest.importorskip("distributed")


@pytest.fixture
def cluster(tmp_path):
    """The scheduler, and by name two worker processes that nothing restarts."""
    with ExitStack() as stack:
        local = distributed.LocalCluster(
            n_workers=0, host="127.0.0.1", protocol="tcp", dashboard_address="127.0.0.1:0"
        )
        scheduler = stack.enter_context(local).scheduler
        command = [sys.executable, "-m", "distributed.cli.dask_worker", scheduler.address]
        command += ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--no-dashboard"]
        command += ["--nthreads=1", "--no-nanny", f"--local-directory={tmp_path}"]
        workers = {}
        for name in "ab":
            workers[name] = stack.enter_context(subprocess.Popen([*command, f"--name={name}"]))
            stack.callback(workers[name].kill)
        wait_until(lambda: len(scheduler.workers) == 2)
        yield scheduler, workers


def test_a_batch_finishes_though_a_worker_is_killed_and_encoding_changes_nothing(cluster, tmp_path):
    scheduler, workers = cluster
    scan = make_phantom(spacing_mm=(3, 1.5, 1.5)).ct
    save(ct_datasets(scan, seed="plain"), tmp_path / "in")
    prone = turned(ct_datasets(scan, seed="prone"), rows=True, columns=True)
    save_as(enhanced(prone), tmp_path / "in", uid.JPEGLSLossless)
    save(series(), tmp_path / "in")  # noise: no chest
    words = ["analyze", str(tmp_path / "in"), "--out", str(tmp_path / "out")]
    with ThreadPoolExecutor(1) as beside:
        batch = beside.submit(CliRunner().invoke, app, [*words, "--cluster", scheduler.address])
        busy = wait_until(
            lambda: [w.name for w in list(scheduler.workers.values()) if w.processing]
        )
        workers[busy[0]].kill()
        result = batch.result()
    assert (result.exit_code, "2 analysed, 1 refused, 0 failed" in result.stdout) == (0, True)
    one, other = (json.loads(p.read_text()) for p in tmp_path.glob("out/*/findings.json"))
    for key in ("station", "short_axis_mm", "volume_ml", "confidence"):
        assert [node[key] for node in one["nodes"]] == [node[key] for node in other["nodes"]]
    assert one["impression"] == other["impression"]

    with make_executor(workers=1, cluster=scheduler.address) as executor:
        with pytest.raises(WorkerLost, match="crashed"):
            executor.submit(os.abort).result()
        assert executor.submit(abs, -2).result() == 2

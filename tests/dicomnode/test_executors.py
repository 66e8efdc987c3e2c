import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from dicomnode.executors import WorkerLost, make_executor
from tests.dicomnode import calls
from tests.peers import wait_until

ROOT = Path(__file__).parents[2]


def is_gone(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] in ("", "Z")


def test_a_worker_is_warmed_once_and_kept_through_errors():
    with make_executor(workers=1, initializer=calls.warm) as executor:
        pid = executor.submit(os.getpid).result()
        with pytest.raises(ValueError, match="seven"):
            executor.submit(int, "seven").result()
        os.kill(pid, signal.SIGTERM)  # as a service manager does to all, while we drain
        assert executor.submit(os.getenv, "WARMED").result() == "yes"
        assert executor.submit(os.getpid).result() == pid != os.getpid()
    assert is_gone(pid)


@pytest.mark.parametrize(
    ("call", "limit", "message"),
    [
        (os.abort, {}, "crashed"),
        (calls.hang, {"time_limit_s": 1}, "limit of 1 s"),
        (calls.hoard, {"memory_limit_bytes": 200_000_000}, "memory"),
    ],
)
def test_a_crash_a_hang_or_an_overrun_fails_only_its_own_job(call, limit, message):
    with make_executor(workers=1, **limit) as executor:
        before, lost, after = (executor.submit(each) for each in (os.getpid, call, os.getpid))
        with pytest.raises(WorkerLost, match=message):
            lost.result()
        assert before.result() != after.result()
        assert is_gone(before.result())


def test_a_worker_that_dies_while_idle_costs_no_job():
    with make_executor(workers=1) as executor:
        os.kill(pid := executor.submit(os.getpid).result(), signal.SIGKILL)
        wait_until(lambda: is_gone(pid))
        assert executor.submit(abs, -2).result() == 2


def test_stopping_at_once_ends_the_running_job(tmp_path):
    executor = make_executor(workers=1)
    running = executor.submit(calls.announce_and_hang, tmp_path / "pid")
    waiting = executor.submit(os.getpid)
    wait_until((tmp_path / "pid").exists)
    executor.shutdown(wait=False, cancel_futures=True)
    assert isinstance(running.exception(), WorkerLost)
    assert waiting.cancelled()


def test_a_stuck_worker_dies_with_its_parent(tmp_path):
    script = (
        "import sys, pathlib; sys.path.insert(0, sys.argv[1])\n"
        "from dicomnode.executors import make_executor; from tests.dicomnode import calls\n"
        "executor = make_executor(workers=1)\n"
        "executor.submit(calls.announce_and_hang, pathlib.Path(sys.argv[2])).result()"
    )
    with subprocess.Popen([sys.executable, "-c", script, ROOT, tmp_path / "pid"]) as parent:
        wait_until((tmp_path / "pid").exists)
        parent.kill()
    wait_until(lambda: is_gone((tmp_path / "pid").read_text()))

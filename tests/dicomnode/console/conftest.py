from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from dicomnode.service.stand_in import StandInPacs
from tests.dicomnode.console.desk import Desk


@pytest.fixture(autouse=True)
def quick_hashes(monkeypatch):
    monkeypatch.setattr("dicomnode.console.accounts._SCRYPT_COST", (16, 8, 1))


@pytest.fixture
def threads_for_processes(monkeypatch):
    """Starting a process costs a second. The tests of that, and the browser's, have real ones."""
    monkeypatch.setattr(
        "dicomnode.console.side_process.make_executor", lambda **_: ThreadPoolExecutor(1)
    )


@pytest.fixture
def open_desk(tmp_path, threads_for_processes):
    with ExitStack() as desks:
        yield lambda **tables: desks.enter_context(closing(Desk(tmp_path / "node", **tables)))


@pytest.fixture
def desk(open_desk):
    return open_desk()


@pytest.fixture
def pacs(tmp_path):
    with StandInPacs(tmp_path / "pacs") as pacs:
        pacs.routes = {"archive": {"address": pacs.address}}
        yield pacs

import hashlib
import json
import logging
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from prometheus_client import generate_latest

from dicomnode.service import ledger as ledger_module
from dicomnode.service.actions import release, resend, retry
from dicomnode.service.folder import FolderInUse
from dicomnode.service.ledger import Ledger, LedgerTooNew
from dicomnode.service.logs import configure_logging, log_fault
from dicomnode.service.migrations import MIGRATIONS
from dicomnode.service.states import TRANSITIONS, Event, NotAllowed, State
from dicomnode.service.worklist import case, worklist
from tests.nodes import Bench, cheap_run, ct

IMAGES = ct(slices=14)


def test_every_event_has_a_row_and_every_state_can_be_reached():
    assert set(TRANSITIONS) == set(Event)
    assert {state for _, state in TRANSITIONS.values()} == set(State)


def test_a_second_node_on_the_folder_is_refused(bench, make_bench):
    with pytest.raises(FolderInUse):
        make_bench()


def test_a_folder_with_somebody_elses_work_in_it_is_left_alone(make_bench, tmp_path):
    (thesis := tmp_path / "node" / "work" / "thesis").mkdir(parents=True)
    with pytest.raises(FolderInUse, match="use another folder"):
        make_bench()
    assert thesis.exists()


def test_a_later_migration_keeps_the_rows_and_an_older_node_then_refuses(tmp_path, monkeypatch):
    with closing(Ledger(tmp_path)) as ledger:
        ledger.audit("alice", "retry")
    with monkeypatch.context() as patch:
        added = "ALTER TABLE audit ADD COLUMN extra"
        patch.setattr(ledger_module, "MIGRATIONS", (*MIGRATIONS, f"{added};\nNONSENSE"))
        with pytest.raises(sqlite3.OperationalError):
            Ledger(tmp_path)
        patch.setattr(ledger_module, "MIGRATIONS", (*MIGRATIONS, added))
        with closing(Ledger(tmp_path)) as ledger:
            assert tuple(ledger.browse("SELECT actor, extra FROM audit")[0]) == ("alice", None)
    with pytest.raises(LedgerTooNew):
        Ledger(tmp_path)


def test_a_released_migration_is_never_edited():
    assert hashlib.sha256(MIGRATIONS[0].encode()).hexdigest()[:12] == "e09743044c33"


def test_the_worklist_is_searched_by_plain_words_and_paged(bench):
    for number, name in enumerate(["MÜLLER^ANNA", "O'NEIL^100%", "MÜLLER^BEN"]):
        bench.receive(ct(name, slices=1, PatientName=name, PatientID=f"ID{number}"))

    def found(**query):
        page = worklist(bench.ledger, **query)
        return [entry.series.id for entry in page.entries], page.total

    assert found(search="müller") == ([3, 1], 2)
    assert found(search="Anna, Müller") == ([1], 1)
    assert found(search="%") == found(search="o'neil") == found(search="id1") == ([2], 1)
    assert found(limit=1, offset=1) == ([2], 3)
    assert found(offset=9) == ([], 3)
    assert found(states=[State.DONE]) == ([], 0)


@pytest.fixture
def node_logging():
    root = logging.getLogger()
    before = root.handlers[:], root.level
    yield configure_logging
    root.handlers, root.level = before
    logging.captureWarnings(False)
    for name in ("mediastinode", "pydicom", "pynetdicom"):
        logging.getLogger(name).setLevel(logging.NOTSET)


def test_logs_and_metrics_hold_no_identifiers(routed, capsys, node_logging):
    node_logging("debug", "json")
    images = ct(PatientName="SECRET", PatientID="SECRET", AccessionNumber="SECRET")
    routed.analyse(images)
    logging.getLogger("pydicom").warning("Invalid value 'SECRET'")
    log_fault("failed", ValueError("SECRET"))
    logs, metrics = capsys.readouterr().err, generate_latest(routed.node.metrics.registry).decode()
    events = {json.loads(line)["event"] for line in logs.splitlines()}
    assert {"series_done", "library_message", "failed"} <= events
    assert 'mediastinode_series{state="done"} 1.0' in metrics
    for identifier in ("SECRET", images[0].SeriesInstanceUID, images[0].StudyInstanceUID):
        assert identifier not in logs + metrics


STEPS = st.one_of(
    st.tuples(st.just("send"), st.integers(0, 13), st.integers(1, 14)),
    st.tuples(st.just("tick"), st.sampled_from([0, 9, 130]), st.integers(1, 3)),
    st.tuples(st.sampled_from(["restart", "break", "retry", "resend", "release", "retention"])),
)


@settings(max_examples=20, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(STEPS, max_size=12), st.booleans())
def test_whatever_happens_a_whole_series_ends_with_results_of_all_its_slices(steps, holds):
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), rules=[{"name": "all", "hold_for_review": holds}])
        bench.receive(IMAGES[:11])
        for step in steps:
            take(bench, *step)
        bench.run = cheap_run
        bench.analyse(IMAGES)
        bench.pass_time(130)
        for state, action in ((State.FAILED, retry), (State.HELD, release)):
            if bench[1].state is state:
                action(bench.ledger, 1, "alice")
                bench.pass_time()
        found = case(bench.ledger, 1)
        assert found.series.state is State.DONE
        assert [each.number for each in found.revisions] == [*range(1, found.series.revision + 1)]
        assert (found.revisions[-1].analysed, found.revisions[-1].slice_count) == (True, 14)
        assert not any(bench.node.folder.work.iterdir())
        bench.close()


def take(bench, action, first=0, count=0):
    if action == "send":
        bench.receive(IMAGES[first : first + count])
    elif action == "tick":
        bench.now += first
        for _ in range(count):
            bench.node.scheduler.tick()
    elif action == "restart":
        bench.restart()
    elif action == "break":
        bench.run = lambda _: 1 / 0
    elif action == "retention":
        bench.now += 8 * 86400
        bench.node.retention.tick()
    else:
        with suppress(NotAllowed):
            {"retry": retry, "resend": resend, "release": release}[action](bench.ledger, 1, "alice")

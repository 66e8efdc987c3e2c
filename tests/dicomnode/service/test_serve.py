"""The running node, among real peers."""

import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
import requests
from pydicom import dcmread

from dicomnode.service.analyses import Analyst
from dicomnode.service.ledger import Ledger
from dicomnode.service.node import Node
from dicomnode.service.peer_checks import SOP_CLASSES
from dicomnode.service.rehearsal import send
from dicomnode.service.settings import Address
from dicomnode.service.states import FINISHED, State
from dicomnode.service.worklist import case
from tests import peers
from tests.nodes import SCANNER, cheap_fail, cheap_run, ct, encoded, node_settings
from tests.peers import free_port, wait_until

COMMAND = Path(sys.executable).with_name("mediastinode")
ROOT = Path(__file__).parents[3]
PATIENCE_S = 900
NO_DOUBT = {"MEDIASTINODE_COMPLETION__DOUBT_SECONDS": "0"}  # should a model miss an end


@contextmanager
def serving(folder, port, *options, env=None, command=(COMMAND, "serve")):
    arguments = [
        *command,
        "--data-dir",
        folder / "node",
        "--port",
        port,
        "--http-port",
        0,
        *options,
    ]
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | (env or {})
    with peers.running(arguments, folder / "node.log", port, environment) as process:
        yield process


def finished(folder):
    with closing(Ledger(folder / "node")) as ledger:
        wait_until(lambda: any(each.state in FINISHED for each in ledger.select("1")), PATIENCE_S)
        return [case(ledger, each.id) for each in ledger.select("1")]


def threaded_node(folder, run=cheap_run, **tables):
    settings = node_settings(folder, completion={"quiet_seconds": 3600}, **tables)
    return Node(settings, analyst=Analyst(run, cheap_fail, lambda _: ThreadPoolExecutor(1)))


def hand_in(node, images):
    node.intake.seal([node.intake.receive(encoded(each), SCANNER).series_id for each in images])


def test_a_destination_that_hangs_delays_no_other(tmp_path, make_pacs):
    hanging, working, woken = make_pacs("hanging"), make_pacs("working"), threading.Event()
    hanging.answer = lambda _: not woken.wait()
    destinations = {"hanging": hanging.table | {"timeout_seconds": 3600}, "working": working.table}
    with threaded_node(tmp_path / "node", destinations=destinations) as node:
        for patient in "AB":
            hand_in(node, ct(patient, PatientID=patient))
        wait_until(lambda: len(working.received) == 6)
        assert (node.problems(), hanging.received) == ((), [])
        woken.set()


def test_a_destination_that_hangs_times_out(make_bench, pacs):
    woken = threading.Event()
    pacs.answer = lambda _: not woken.wait()
    bench = make_bench(destinations={"pacs": pacs.table | {"timeout_seconds": 0.3}})
    deliveries = case(bench.ledger, bench.analyse(ct())).deliveries
    woken.set()
    assert {(each.state, each.attempts) for each in deliveries} == {("pending", 1)}


def test_one_setting_moves_the_jobs_to_a_dask_cluster(tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setattr("dicomnode.service.analyses.warm_up", str)
    options = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, processes=False, **options) as cluster:
        settings = node_settings(tmp_path, analysis={"scheduler": cluster.scheduler_address})
        with Node(settings, analyst=Analyst(cheap_run, cheap_fail)) as node:
            hand_in(node, ct())
            wait_until(lambda: node.ledger.series(1).state is State.DONE)
        assert cluster.workers[0].state.executed_count == 1


def test_a_drain_finishes_and_delivers_the_running_job(tmp_path, pacs):
    def run(job):
        wait_until(lambda: node.scheduler.is_draining)
        return cheap_run(job)

    with threaded_node(tmp_path / "node", run, destinations={"pacs": pacs.table}) as node:
        hand_in(node, ct())
        wait_until(lambda: node.ledger.series(1).state is State.ANALYSING)
    assert len(pacs.received) == 3


def test_what_was_acknowledged_survives_kill_9_and_sigterm_exits_cleanly(tmp_path, pacs):
    port, cheap = free_port(), (sys.executable, "-m", "benchmarks.cheap_node")
    options = ("--send-to", pacs.address, "--quiet-seconds")
    with serving(tmp_path, port, *options, 3600, command=cheap):
        send(ct(), Address(ae_title="MEDIASTINODE", host="127.0.0.1", port=port))
    with serving(tmp_path, port, *options, 0, command=cheap) as process:
        finished(tmp_path)
        second = subprocess.run(
            [*cheap, "--data-dir", tmp_path / "node"], capture_output=True, cwd=ROOT
        )
        assert (second.returncode, b"another node is running" in second.stderr) == (1, True)
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 0
    assert [each.ImagesInAcquisition for each in pacs.objects] == [12] * 3


def test_stow_rs_reaches_a_real_orthanc(make_bench, program, tmp_path):
    with peers.orthanc(program, tmp_path / "orthanc", dicomweb=True) as orthanc:
        bench = make_bench(destinations={"web": {"url": f"{orthanc.url}/dicom-web"}})
        assert bench[bench.analyse(ct())].state is State.DONE
        assert len(orthanc.get("/instances")) == 3


def test_a_real_orthanc_counts_the_series_and_moves_its_prior(make_bench, program, tmp_path):
    port, earlier, later = free_port(), ct(StudyDate="20200101"), ct("b", StudyDate="20210101")
    settings = {"DicomModalities": {"node": ["MEDIASTINODE", "127.0.0.1", port]}}
    with peers.orthanc(program, tmp_path / "orthanc", settings=settings) as orthanc:
        for image in earlier + later:
            orthanc.post("/instances", encoded(image))
        bench = make_bench(
            dicom={"port": port},
            pacs={"address": orthanc.address, "fetch_priors": True},
            completion={"quiet_seconds": 1e9},  # so that only the count can start it
            analysis={"prior_wait_seconds": 1e9},
        )
        bench.node.listen()
        series = bench.receive(later)
        wait_until(lambda: bench.pass_time(0.5) or bench[series].state is State.DONE)
    assert [job.source.header.study_date for job in bench.jobs] == ["20200101", "20210101"]
    assert bench.jobs[1].prior == case(bench.ledger, series + 1).revisions[0].folder


def test_dcmtk_sends_a_real_scan_and_receives_valid_results(program, real_data, tmp_path):
    scan, port = real_data / "scans" / "lnq-0140" / "ct", free_port()
    verifiers = program("dciodvfy"), program("dcentvfy")
    with (
        peers.storescp(program, tmp_path / "received") as address,
        serving(tmp_path, port, "--send-to", address, "--quiet-seconds", 3, env=NO_DOUBT),
    ):
        peers.storescu(program, port, scan)
        (done,) = finished(tmp_path)
        logs = (tmp_path / "node.log").read_text()
        ready = next(json.loads(line) for line in logs.splitlines() if '"ready"' in line)
        metrics = requests.get(f"http://127.0.0.1:{ready['http_port']}/metrics", timeout=60).text
    received = sorted((tmp_path / "received").iterdir())
    assert done.series.state is State.DONE
    assert {dcmread(path).SOPClassUID for path in received} == set(SOP_CLASSES.values())
    assert len(received) == len(done.revisions[-1].objects)
    checks = [[verifiers[0], "-new", path] for path in received]
    for command in (*checks, [verifiers[1], next(scan.iterdir()), *received]):
        report = subprocess.run(command, capture_output=True, text=True).stderr
        assert not [line for line in report.splitlines() if line.startswith("Error")]
    assert 'mediastinode_series{state="done"} 1.0' in metrics
    assert done.series.patient_id not in logs + metrics


def test_orthanc_routes_a_real_scan_and_ends_with_three_results(program, real_data, tmp_path):
    """With the script and settings of deploy/, counts and storage commitment included."""
    scan, port = real_data / "scans" / "lnq-0140" / "ct", free_port()
    settings = json.loads((ROOT / "deploy" / "orthanc.json").read_text()) | {
        "DicomModalities": {"mediastinode": ["MEDIASTINODE", "127.0.0.1", port]},
        "LuaScripts": [str(ROOT / "deploy" / "route.lua")],
        "StableAge": 2,
    }
    with peers.orthanc(program, tmp_path / "orthanc", settings=settings) as orthanc:
        env = {
            "MEDIASTINODE_DICOM__CALLERS": '[{ae_title = "ORTHANC", host = "localhost"}]',
            "MEDIASTINODE_DESTINATIONS__ORTHANC__ADDRESS": orthanc.address,
            "MEDIASTINODE_DESTINATIONS__ORTHANC__COMMITMENT": "true",
            "MEDIASTINODE_PACS__ADDRESS": orthanc.address,
            "MEDIASTINODE_PACS__FETCH_PRIORS": "true",
        }
        with serving(tmp_path, port, env=env):
            peers.storescu(program, orthanc.dicom_port, scan, called="ORTHANC")
            finished(tmp_path)
            (study,) = orthanc.get("/studies")
            wait_until(lambda: all(each["IsStable"] for each in orthanc.get("/series?expand")))
            assert len(finished(tmp_path)) == 1  # the script sent no result back
            orthanc.post("/modalities/mediastinode/store", [study])  # nor does the whole study loop
            done, *returned = finished(tmp_path)
        modalities = [each["MainDicomTags"]["Modality"] for each in orthanc.get("/series?expand")]
    assert sorted(modalities) == ["CT", "OT", "SEG", "SR"]
    assert (done.series.state, done.series.revision) == (State.DONE, 1)
    assert {each.state for each in done.deliveries} == {"committed"}
    assert [each.series.reason.code for each in returned] == ["own_result"] * 3


def test_the_demo_prints_the_nodes_and_saves_the_summary(tmp_path):
    done = subprocess.run([COMMAND, "demo", "--out", tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for words in ("Segmentation", "Comprehensive SR", "Secondary Capture", "Station"):
        assert words in done.stdout
    assert (tmp_path / "summary.png").read_bytes().startswith(b"\x89PNG")

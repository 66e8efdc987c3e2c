"""With real sockets and processes."""

import os
import re
import signal
import ssl
import subprocess
from contextlib import closing
from http.client import HTTPConnection

import httpx2
import pytest

from dicomnode.console.accounts import Accounts
from dicomnode.console.server import serve_console
from dicomnode.console.settings import ConsoleSettings
from dicomnode.console.side_process import IDLE_S, SideProcess
from dicomnode.executors import WorkerLost
from dicomnode.service.settings import AnalysisSettings
from tests.nodes import Bench, ct, encoded
from tests.peers import orthanc


@pytest.fixture
def bench(tmp_path):
    with closing(Bench(tmp_path / "node")) as bench:
        yield bench


def test_the_token_is_printed_at_the_first_start_only_and_stays_valid(
    bench, capsys, threads_for_processes
):
    with serve_console(bench.node, ConsoleSettings(port=0)) as port:
        token = re.search(rf"http://127.0.0.1:{port}/login\?token=(\S+)", capsys.readouterr().out)[
            1
        ]
        with pytest.raises(OSError), serve_console(bench.node, ConsoleSettings(port=port)):
            pass
    with serve_console(bench.node, ConsoleSettings(port=0)) as port:
        assert "token=" not in capsys.readouterr().out
        answer = httpx2.get(f"http://127.0.0.1:{port}/login?token={token}", trust_env=False)
        assert answer.status_code == 303


def test_with_tls_the_link_is_https_and_the_cookie_secure(
    bench, program, tmp_path, capsys, threads_for_processes
):
    request = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out certificate"
        " -subj /CN=node -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run([program("openssl"), *request.split()], cwd=tmp_path, check=True)
    tls = {name: tmp_path / name for name in ("key", "certificate")}
    with serve_console(bench.node, ConsoleSettings(port=0, tls=tls)):
        link = re.search(r"https://\S+", capsys.readouterr().out)[0]
        trust = ssl.create_default_context(cafile=tls["certificate"])
        assert "Secure" in httpx2.get(link, verify=trust, trust_env=False).headers["set-cookie"]


def test_a_real_orthanc_sends_by_stow_rs(bench, program, tmp_path):
    key = Accounts(bench.node.folder.root).add_sender("orthanc")
    with serve_console(bench.node, ConsoleSettings(port=0)) as port:
        servers = {"node": [f"http://127.0.0.1:{port}/dicomweb/", "orthanc", key]}
        settings = {"DicomWeb": {"Enable": True, "Servers": servers}}
        with orthanc(program, tmp_path / "orthanc", dicomweb=True, settings=settings) as pacs:
            for image in ct():
                pacs.post("/instances", encoded(image))
            pacs.post("/dicom-web/servers/node/stow", {"Resources": pacs.get("/studies")})
    assert (bench[1].sender, bench[1].instance_count) == ("orthanc", 12)


def test_a_sender_that_falls_silent_is_dropped(bench, monkeypatch):
    monkeypatch.setattr("dicomnode.console.multipart.MAX_SILENCE_S", 0.01)
    headers = {
        "Authorization": f"Bearer {Accounts(bench.node.folder.root).add_sender('slow')}",
        "Content-Type": "multipart/related; boundary=b",
        "Content-Length": "1000",
    }
    with (
        serve_console(bench.node, ConsoleSettings(port=0)) as port,
        closing(HTTPConnection("127.0.0.1", port, timeout=90)) as connection,
    ):
        connection.request("POST", "/dicomweb/studies", b"--b\r\n\r\nthe start", headers)
        assert connection.getresponse().status == 408
    assert not any(bench.node.folder.work.iterdir())


def test_a_crash_costs_one_call_and_an_idle_process_is_ended(bench):
    side = SideProcess(AnalysisSettings(), lambda: bench.now)
    try:
        with pytest.raises(WorkerLost, match="crashed"):
            side.call(signal.raise_signal, signal.SIGSEGV)
        pid = side.call(os.getpid)
        side.stop_if_idle()
        assert side.call(os.getpid) == pid != os.getpid()
        bench.now += IDLE_S + 1
        side.stop_if_idle()
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)
    finally:
        side.stop()

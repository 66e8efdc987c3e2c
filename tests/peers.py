"""Real DICOM peers for tests: Orthanc and dcmtk."""

import json
import os
import socket
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
import requests

DICOMWEB_PLUGIN = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")
DCMTK_ENVIRONMENT = os.environ | {"TCP_NODELAY": "1"}


def require_isolation():
    """Orthanc and storescp listen on every interface, so there must be none but loopback."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.skip("run in a network namespace that has only loopback, as .ci/run does")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(predicate, timeout_s=180):
    deadline = time.monotonic() + timeout_s
    while not (answer := predicate()):
        assert time.monotonic() < deadline, f"gave up waiting for {predicate}"
        time.sleep(0.05)
    return answer


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running(command, log, port, env=None):
    """A server, from when its port opens."""
    with log.open("ab") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, env=env)
    try:
        wait_until(lambda: process.poll() is not None or is_listening(port))
        assert process.poll() is None, log.read_text()
        yield process
    finally:
        process.kill()
        process.wait()


@dataclass(frozen=True)
class Orthanc:
    dicom_port: int
    http_port: int

    @property
    def url(self):
        return f"http://127.0.0.1:{self.http_port}"

    @property
    def address(self):
        return f"ORTHANC@127.0.0.1:{self.dicom_port}"

    def get(self, path):
        return self._ask("GET", path, None)

    def post(self, path, data):
        return self._ask("POST", path, data if isinstance(data, bytes) else json.dumps(data))

    def _ask(self, method, path, body):
        with requests.Session() as session:
            session.trust_env = False
            response = session.request(method, self.url + path, data=body, timeout=180)
        response.raise_for_status()
        return response.json()


@contextmanager
def orthanc(program, folder, dicomweb=False, settings=None):
    executable = program("Orthanc")
    require_isolation()
    if dicomweb and not DICOMWEB_PLUGIN.exists():
        pytest.skip("orthanc-dicomweb is not installed")
    pacs = Orthanc(free_port(), free_port())
    folder.mkdir(parents=True, exist_ok=True)
    configuration = (settings or {}) | {
        "DicomAet": "ORTHANC",
        "DicomPort": pacs.dicom_port,
        "HttpPort": pacs.http_port,
        "StorageDirectory": str(folder / "storage"),
        "IndexDirectory": str(folder / "storage"),
        "RemoteAccessAllowed": False,
        "AuthenticationEnabled": False,
        "Plugins": [str(DICOMWEB_PLUGIN)] if dicomweb else [],
    }
    (folder / "orthanc.json").write_text(json.dumps(configuration))
    command = [executable, folder / "orthanc.json"]
    with running(command, folder / "orthanc.log", pacs.http_port, DCMTK_ENVIRONMENT):
        yield pacs


@contextmanager
def storescp(program, folder):
    """Yields its address, and writes what it receives to `folder`."""
    executable = program("storescp")
    require_isolation()
    port = free_port()
    folder.mkdir(parents=True, exist_ok=True)
    command = [executable, "--output-directory", folder, "--aetitle", "STORESCP", port]
    with running(command, folder.with_suffix(".log"), port, DCMTK_ENVIRONMENT):
        yield f"STORESCP@127.0.0.1:{port}"


def storescu(program, port, path, called="MEDIASTINODE", options=("--propose-jls-lossless",)):
    """Send a folder. The option lets the real scans, which are JPEG-LS, go as they are."""
    command = [program("storescu"), "--call", called, "--scan-directories", "--recurse", *options]
    subprocess.run([*command, "127.0.0.1", str(port), path], check=True, env=DCMTK_ENVIRONMENT)

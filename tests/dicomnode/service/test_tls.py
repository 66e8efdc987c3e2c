"""TLS in and out, and DICOMweb as a destination."""

import json
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from pydicom import uid

from dicomnode.service.dialing import Unreachable, dial
from dicomnode.service.settings import ClientTls, Destination, ServerTls
from dicomnode.service.tls import BadCertificate, client_context, server_context
from dicomnode.service.worklist import progress
from tests.nodes import Bench, ct
from tests.peers import wait_until


@pytest.fixture(scope="module")
def keys(tmp_path_factory, program):
    """Self-signed, so each certificate is its own authority."""
    folder, pairs = tmp_path_factory.mktemp("keys"), {}
    for name in ("server", "client", "stranger"):
        pairs[name] = {"certificate": folder / f"{name}.crt", "key": folder / f"{name}.key"}
        request = (
            f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}"
            f" -addext subjectAltName=IP:127.0.0.1 -out {name}.crt -keyout {name}.key"
        )
        subprocess.run([program("openssl"), *request.split()], cwd=folder, check=True)
    return pairs


def serving(keys):
    return keys["server"] | {"client_ca": keys["client"]["certificate"]}


def calling(keys, identity="client", trusted="server"):
    return keys.get(identity, {}) | {"ca": keys[trusted]["certificate"]}


def test_one_node_delivers_to_another_with_certificates_on_both_sides(make_bench, keys, tmp_path):
    port = (receiver := Bench(tmp_path / "receiver", dicom={"tls": serving(keys)})).node.listen()
    address = f"NODE@127.0.0.1:{port}"
    sender = make_bench(destinations={"node": {"address": address, "tls": calling(keys)}})
    with socket.create_connection(("127.0.0.1", port)):  # a handshake that never starts
        assert sender[sender.analyse(ct())].state == "done"
    assert len(receiver.ledger.select("reason_code = 'own_result'")) == 3
    receiver.close()


@pytest.mark.parametrize(
    ("host", "identity", "trusted"),
    [
        ("127.0.0.1", "stranger", "server"),
        ("127.0.0.1", None, "server"),
        ("127.0.0.1", "client", "stranger"),
        ("localhost", "client", "server"),
        ("127.0.0.1", None, None),
    ],
)
def test_a_wrong_or_missing_certificate_gets_no_association(
    make_bench, keys, host, identity, trusted
):
    port = make_bench(dicom={"tls": serving(keys)}).node.listen()
    tls = calling(keys, identity, trusted) if trusted else None
    peer = Destination(address=f"NODE@{host}:{port}", tls=tls)
    with pytest.raises(Unreachable), dial("CT", peer, [uid.CTImageStorage]):
        pass


def test_probes_that_finish_the_handshake_leave_no_threads(make_bench, keys):
    port = make_bench(dicom={"tls": serving(keys)}).node.listen()
    before, context = threading.active_count(), client_context(ClientTls(**calling(keys)))
    for _ in range(10):
        with context.wrap_socket(socket.socket(), server_hostname="127.0.0.1") as probe:
            probe.connect(("127.0.0.1", port))
    wait_until(lambda: threading.active_count() <= before, timeout_s=25)


def test_a_key_that_does_not_fit_is_named(keys):
    with pytest.raises(BadCertificate, match=r"client\.key"):
        server_context(ServerTls(**keys["server"] | {"key": keys["client"]["key"]}))


def failure(status):
    return json.dumps({"00081198": {"Value": [{"00081197": {"Value": [status]}}]}})


@pytest.mark.parametrize(
    ("status", "content_type", "body", "state"),
    [
        (200, "application/dicom+json", "{}", "delivered"),
        (202, "application/dicom+json", failure(0xC000), "refused"),
        (409, "application/dicom+json", failure(0xA700), "pending"),
        (415, "text/plain", "", "refused"),
        (401, "text/plain", "", "pending"),
        (302, "text/plain", "", "pending"),
        (200, "text/html", "<p>Log in", "pending"),
    ],
)
def test_stow_answers_are_told_apart(make_bench, keys, status, content_type, body, state):
    seen = []

    class Archive(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = self.rfile.read(int(self.headers["Content-Length"]))
            seen.append((self.path, self.headers["Authorization"], b"DICM" in sent))
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Location", "/login")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body.encode())

    with HTTPServer(("127.0.0.1", 0), Archive) as server:
        context = server_context(ServerTls(**serving(keys)))
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"https://127.0.0.1:{server.server_port}/dicom-web/"
        try:
            web = {"url": url, "tls": calling(keys), "authorization": "Bearer token"}
            bench = make_bench(destinations={"web": web})
            (outcome,) = progress(bench.ledger, bench[bench.analyse(ct())])
        finally:
            server.shutdown()
    assert (outcome.state, seen) == (state, [("/dicom-web/studies", "Bearer token", True)] * 3)

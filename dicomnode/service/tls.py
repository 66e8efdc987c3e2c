"""TLS 1.2 and newer, in and out."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dicomnode.service.settings import ClientTls, ServerTls


class BadCertificate(Exception):
    """A certificate or key cannot be loaded."""


def server_context(tls: ServerTls) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    with _loading(tls.certificate, tls.key):
        context.load_cert_chain(tls.certificate, tls.key, password="")
    if tls.client_ca:
        context.verify_mode = ssl.CERT_REQUIRED
        with _loading(tls.client_ca):
            context.load_verify_locations(tls.client_ca)
    return context


def client_context(tls: ClientTls) -> ssl.SSLContext:
    """A context that checks the peer's certificate and its name."""
    with _loading(tls.ca):
        context = ssl.create_default_context(cafile=tls.ca)
    if tls.certificate:
        with _loading(tls.certificate, tls.key):
            context.load_cert_chain(tls.certificate, tls.key, password="")
    return context


@contextmanager
def _loading(*files: Path | None) -> Iterator[None]:
    try:
        yield
    except OSError as error:  # ssl does not say which file
        names = " with ".join(map(str, files))
        raise BadCertificate(f"cannot load {names} (unencrypted PEM): {error.strerror}") from None

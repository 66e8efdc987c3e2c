"""The `[console]` table of the configuration file."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, IPvAnyNetwork, model_validator

from dicomnode.service.settings import Port, Positive, Section, ServerTls, is_loopback

_HOST_NAME = re.compile(r"[\w.-]+|[0-9a-f]*:[0-9a-f]*:[0-9a-f:.]*", re.ASCII)


def _checked_name(text: str) -> str:
    if not _HOST_NAME.fullmatch(name := text.strip().strip("[]").lower()):
        raise ValueError(f"{text!r} is no host name or address: leave out scheme, port and path")
    return name


class ConsoleSettings(Section):
    host: str = "127.0.0.1"
    port: Port = 8080
    names: tuple[Annotated[str, AfterValidator(_checked_name)], ...] = ()  # as people type them
    tls: ServerTls | None = None
    proxies: tuple[IPvAnyNetwork, ...] = ()  # that end TLS in the console's place
    idle_minutes: Positive = 60
    max_upload_mb: Positive = 10240

    def url(self, port: int) -> str:
        """Where a browser finds the console that listens on `port`."""
        everywhere = self.host in {"0.0.0.0", "::", ""}
        name = self.names[0] if self.names else "localhost" if everywhere else self.host
        host = f"[{name}]" if ":" in name else name
        if self.proxies and self.names and not is_loopback(name):
            return f"https://{host}"
        return f"{'https' if self.tls else 'http'}://{host}:{port}"

    @model_validator(mode="after")
    def _is_private_on_the_wire(self) -> Self:
        if not (is_loopback(self.host) or self.tls or self.proxies):
            raise ValueError(
                f"listening on {self.host!r} needs [console.tls], or `proxies` that provide TLS"
            )
        return self

"""What an administrator may set about the node. deploy/mediastinode.toml explains each setting."""

import ipaddress
import re
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    SecretStr,
    ValidationInfo,
    model_validator,
)

from pipeline.options import MethodName, Options

MB = 1 << 20
DAY_S = 86400

_ADDRESS = re.compile(r"(?P<ae_title>.+)@\[?(?P<host>[^\s@\[\]]+?)\]?:(?P<port>\d+)")
_AE_TITLE = re.compile(r"[ -\[\]-~]{1,16}")  # PS3.5 6.2: printable ASCII but the backslash


def ip_address_of(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    """None for a name. A socket that listens on "::" gives IPv4 peers in an IPv6 form."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def is_loopback(host: str) -> bool:
    address = ip_address_of(host)
    return address.is_loopback if address else host.lower() == "localhost"


def _checked_ae_title(text: str) -> str:
    if not _AE_TITLE.fullmatch(text.strip()):
        raise ValueError(f"{text!r} is no AE title: 1 to 16 ASCII characters, no backslash")
    return text.strip()


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    folder = info.context["folder"] if info.context else Path()
    return (folder / path.expanduser()).absolute()


AETitle = Annotated[str, AfterValidator(_checked_ae_title)]
SitePath = Annotated[Path, AfterValidator(_beside_the_file)]
Port = Annotated[int, Field(ge=0, le=65535)]  # 0 takes any free one
Amount = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]


class Section(BaseModel):
    """A table of the configuration file. A key that it does not know is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class Address(Section):
    """A DICOM peer, written `AE@HOST:PORT`."""

    ae_title: AETitle
    host: str
    port: Annotated[int, Field(ge=1, le=65535)]

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        if not (match := _ADDRESS.fullmatch(value.strip())):
            raise ValueError(f"{value!r} is not of the form AE@HOST:PORT")
        return match.groupdict()

    def __str__(self) -> str:
        return f"{self.ae_title}@{self.host}:{self.port}"


class ServerTls(Section):
    certificate: SitePath
    key: SitePath
    client_ca: SitePath | None = None  # if given, callers need a certificate that it signed


class ClientTls(Section):
    ca: SitePath | None = None  # None: the system's authorities
    certificate: SitePath | None = None
    key: SitePath | None = None

    @model_validator(mode="after")
    def _has_both_halves(self) -> Self:
        if bool(self.certificate) != bool(self.key):
            raise ValueError("a client certificate needs both `certificate` and `key`")
        return self


class Caller(Section):
    ae_title: AETitle
    host: str | None = None  # an address, a network or a name; None: anywhere


class DicomSettings(Section):
    ae_title: AETitle = "MEDIASTINODE"
    host: str = "127.0.0.1"
    port: Port = 11112
    callers: tuple[Caller, ...] = ()
    tls: ServerTls | None = None
    max_associations: Annotated[int, Field(ge=1, le=256)] = 32
    idle_seconds: Positive = 60

    @model_validator(mode="after")
    def _knows_its_callers(self) -> Self:
        if not self.callers and not is_loopback(self.host):
            raise ValueError(f"listening on {self.host!r} needs at least one [[dicom.callers]]")
        return self


class CompletionSettings(Section):
    quiet_seconds: Amount = 8
    poor_series_seconds: Amount = 60
    doubt_seconds: Amount = 120


class AnalysisSettings(Section):
    method: MethodName = Options.method
    models: SitePath = Options.models
    min_short_axis_mm: Amount = Options.min_short_axis_mm
    min_confidence: Annotated[float, Field(ge=0, le=1)] | None = None
    features: bool = False
    malignancy_model: SitePath | None = None
    follow_up: bool = True
    prior_wait_seconds: Amount = 600
    workers: Annotated[int, Field(ge=1)] = 1
    timeout_seconds: Positive = 900
    max_memory_mb: Positive = 8192
    scheduler: str | None = None

    def options(self) -> Options:
        return Options(
            method=self.method,
            models=self.models,
            min_short_axis_mm=self.min_short_axis_mm,
            min_confidence=self.min_confidence,
            features=self.features,
            malignancy_model=self.malignancy_model,
        )


class Destination(Section):
    address: Address | None = None  # C-STORE
    url: str | None = None  # STOW-RS
    tls: ClientTls | None = None
    commitment: bool = False
    authorization: SecretStr | None = None  # the HTTP header's whole value
    timeout_seconds: Positive = 60

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if bool(self.address) == bool(self.url):
            raise ValueError("give either `address` (C-STORE) or `url` (STOW-RS)")
        if not self.url:
            if self.authorization:
                raise ValueError("`authorization` goes with `url`, not with `address`")
            return self
        url = urlsplit(self.url)
        if url.scheme not in {"http", "https"} or not url.hostname:
            raise ValueError("`url` must start with https:// or http://")
        if url.username:
            raise ValueError("put credentials in `authorization`: a URL appears in logs")
        if self.tls and url.scheme == "http":
            raise ValueError("`tls` needs a `url` that starts with https://")
        if self.commitment:
            raise ValueError("`commitment` goes with `address`, not with `url`")
        return self


class PacsSettings(Section):
    address: Address
    tls: ClientTls | None = None
    count_images: bool = True
    fetch_priors: bool = False
    timeout_seconds: Positive = 60


class Routes(Section):
    """Destination names for each kind of result. None: every destination."""

    seg: tuple[str, ...] | None = None
    sr: tuple[str, ...] | None = None
    colour_map: tuple[str, ...] | None = None


class Rule(Section):
    name: str
    calling_ae: str = "*"
    match: dict[str, str | tuple[str, ...]] = {}  # DICOM keyword -> pattern, or any of several
    analyse: bool = True
    hold_for_review: bool = False
    send: Routes = Field(default_factory=Routes)


class DeliverySettings(Section):
    retry_days: Positive = 7
    commitment_seconds: Positive = 3600


class StorageSettings(Section):
    min_free_mb: Amount = 512
    images_days: Amount = 7
    reviewed_days: Amount = 90
    results_days: Amount = 30
    priors_days: Amount = 730
    audit_days: Amount = 2190


class LogSettings(Section):
    level: Literal["debug", "info", "warning", "error"] = "info"
    format: Literal["json", "text"] | None = None  # None: text on a terminal, else JSON


class NodeSettings(Section):
    data_dir: SitePath = Field(Path("~/.local/share/mediastinode"), validate_default=True)
    dicom: DicomSettings = Field(default_factory=DicomSettings)
    completion: CompletionSettings = Field(default_factory=CompletionSettings)
    analysis: AnalysisSettings = Field(default_factory=AnalysisSettings)
    destinations: dict[str, Destination] = {}
    pacs: PacsSettings | None = None
    rules: tuple[Rule, ...] = ()
    delivery: DeliverySettings = Field(default_factory=DeliverySettings)
    storage: StorageSettings = Field(default_factory=StorageSettings)
    log: LogSettings = Field(default_factory=LogSettings)

    @model_validator(mode="after")
    def _rules_name_destinations(self) -> Self:
        for rule in self.rules:
            named = {name for _, names in rule.send for name in names or ()}
            if unknown := sorted(named - self.destinations.keys()):
                raise ValueError(f"rule {rule.name!r} sends to {unknown[0]!r}: no such destination")
        return self

    @model_validator(mode="after")
    def _peers_can_call_back(self) -> Self:
        peers = [each.address for each in self.destinations.values() if each.commitment]
        if self.pacs and self.pacs.fetch_priors:
            peers.append(self.pacs.address)
        allowed = {caller.ae_title for caller in self.dicom.callers}
        for peer in peers:
            if peer and allowed and peer.ae_title not in allowed:
                raise ValueError(
                    f"{peer.ae_title} calls back for commitment or with priors: "
                    "add it to [[dicom.callers]]"
                )
        return self

"""Will this configuration work? Nothing is stored, here or at any peer.

The DICOM libraries are imported only when there is a rule or a peer to check.
"""

import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from dicomnode.service.settings import MB, AnalysisSettings, NodeSettings, ServerTls
from pipeline.reasons import Refusal


class Problem(Exception):
    """What is wrong, in words for the administrator."""


@dataclass(frozen=True)
class Check:
    subject: str
    passed: bool
    detail: str


def run_checks(settings: NodeSettings, console_tls: ServerTls | None) -> Iterator[Check]:
    for subject, test in _tests(settings, console_tls):
        try:
            yield Check(subject, True, test())
        except (Problem, OSError) as problem:
            yield Check(subject, False, str(problem))


def _tests(
    settings: NodeSettings, console_tls: ServerTls | None
) -> Iterator[tuple[str, Callable[[], str]]]:
    yield "listener", partial(_check_listener, settings)
    for subject, tls in (("DICOM TLS", settings.dicom.tls), ("console TLS", console_tls)):
        if tls:
            yield subject, partial(_check_tls, tls)
    if settings.rules:
        yield "rules", partial(_check_rules, settings)
    yield "models", partial(_check_models, settings.analysis)
    yield "disk", partial(_check_disk, settings)
    if settings.analysis.scheduler:
        yield "cluster", partial(_check_cluster, settings.analysis)
    if settings.destinations or settings.pacs:
        from dicomnode.service.peer_checks import check_destination, check_pacs

        for name in settings.destinations:
            yield f"destination {name}", partial(check_destination, settings, name)
        if settings.pacs:
            yield "PACS", partial(check_pacs, settings.dicom.ae_title, settings.pacs)


def require_models(analysis: AnalysisSettings) -> None:
    folder = analysis.models / analysis.method
    if not folder.is_dir() or not any(folder.iterdir()):
        raise Problem(f"{folder} holds no models")


def _check_models(analysis: AnalysisSettings) -> str:
    """A site's own models are loaded. The shipped ones were, by the tests of their release."""
    require_models(analysis)
    if analysis.models == AnalysisSettings().models and not analysis.malignancy_model:
        return f"the shipped {analysis.method} models are present"
    from dicomnode.job import warm_up

    try:
        warm_up(analysis.options())
    except Refusal as refusal:
        raise Problem(refusal.reason.message) from None
    return f"the {analysis.method} models in {analysis.models} load"


def _check_listener(settings: NodeSettings) -> str:
    dicom = settings.dicom
    callers = ", ".join(caller.ae_title for caller in dicom.callers) or "any on this machine"
    return f"{dicom.ae_title}@{dicom.host}:{dicom.port}; callers: {callers}"


def _check_tls(tls: ServerTls) -> str:
    from dicomnode.service.tls import BadCertificate, server_context

    try:
        server_context(tls)
    except BadCertificate as error:
        raise Problem(error) from None
    return f"{tls.certificate} and its key load"


def _check_rules(settings: NodeSettings) -> str:
    from dicomnode.service.routing import BadRule, require_known_keywords

    try:
        require_known_keywords(settings.rules)
    except BadRule as error:
        raise Problem(error) from None
    return ", ".join(rule.name for rule in settings.rules)


def _check_disk(settings: NodeSettings) -> str:
    folder = settings.data_dir
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise Problem(f"{existing} is not a folder that this user can write to")
    free_mb = shutil.disk_usage(existing).free / MB
    if free_mb < settings.storage.min_free_mb:
        raise Problem(f"{free_mb:,.0f} MB are free in {folder}, less than storage.min_free_mb")
    return f"{free_mb / 1024:,.1f} GB are free in {folder}"


def _check_cluster(analysis: AnalysisSettings) -> str:
    from dicomnode.executors import make_executor

    make_executor(workers=1, cluster=analysis.scheduler).shutdown()
    return f"the scheduler at {analysis.scheduler} answers"

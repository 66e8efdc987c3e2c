"""Does each peer answer, and does it accept what the node will ask of it?"""

from collections.abc import Iterable

from pydicom import uid

from dicomnode.results import Kind
from dicomnode.service import routing
from dicomnode.service.checks import Problem
from dicomnode.service.dialing import Peer, Unreachable, accepts, dial
from dicomnode.service.links import web_link
from dicomnode.service.settings import Destination, NodeSettings, PacsSettings
from dicomnode.service.standard import COMMITMENT, FIND, MOVE, VERIFICATION
from dicomnode.service.tls import BadCertificate

# A server that only stores knows no search, and says so with one of these.
_NO_SEARCH = {405, 501}
SOP_CLASSES = {
    Kind.SEG: uid.SegmentationStorage,
    Kind.SR: uid.ComprehensiveSRStorage,
    Kind.COLOUR_MAP: uid.SecondaryCaptureImageStorage,
}


def check_destination(settings: NodeSettings, name: str) -> str:
    destination = settings.destinations[name]
    if destination.url:
        return _check_web(destination)
    rules = [rule for rule in settings.rules if rule.analyse] or [routing.EVERYTHING]
    classes = [
        sop_class
        for kind, sop_class in SOP_CLASSES.items()
        if any(routing.sends(rule, kind, name) for rule in rules)
    ]
    if destination.commitment:
        classes.append(COMMITMENT)
    return _check_classes(settings.dicom.ae_title, destination, classes)


def check_pacs(ae_title: str, pacs: PacsSettings) -> str:
    return _check_classes(ae_title, pacs, [FIND, MOVE] if pacs.fetch_priors else [FIND])


def _check_classes(ae_title: str, peer: Peer, classes: list[uid.UID]) -> str:
    try:
        with dial(ae_title, peer, [VERIFICATION, *classes]) as association:
            if refused := [
                each for each in [VERIFICATION, *classes] if not accepts(association, each)
            ]:
                raise Problem(f"{peer.address} does not accept {_names(refused)}")
            if association.send_c_echo().get("Status") != 0:
                raise Problem(f"{peer.address} does not answer C-ECHO")
    except (Unreachable, BadCertificate) as error:
        raise Problem(error) from None
    return f"{peer.address} answers C-ECHO and accepts {_names(classes) or 'it'}"


def _check_web(destination: Destination) -> str:
    try:
        with web_link(destination) as link:
            status = link.probe()
    except Unreachable as error:
        raise Problem(error) from None
    if status >= 300 and status not in _NO_SEARCH:
        raise Problem(f"{destination.url} answers with HTTP status {status}")
    return f"{destination.url} answers; DICOMweb cannot tell beforehand what it will store"


def _names(classes: Iterable[uid.UID]) -> str:
    return ", ".join(sop_class.name for sop_class in classes)

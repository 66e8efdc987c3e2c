"""The codes of SEG and SR: the standard's from pydicom's tables, and a few of our own."""

from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from pipeline.findings import Mass, Node, Recist, Response
from pipeline.options import Side
from pipeline.stations.table import STATIONS

PRIVATE_SCHEME = "99MEDIASTINODE"  # for what no standard scheme has, such as station numbers


def private(value: str, meaning: str) -> Code:
    return Code(value, PRIVATE_SCHEME, meaning)


def unit(value: str, meaning: str) -> Code:
    return Code(value, "UCUM", meaning)


MILLIMETRE = unit("mm", "mm")
MILLILITRE = unit("ml", "ml")
HOUNSFIELD = unit("[hnsf'U]", "Hounsfield unit")
PERCENT = unit("%", "percent")

QUALITATIVE_EVALUATIONS = Code("C0034375", "UMLS", "Qualitative Evaluations")  # TID 1500, row 12
ENGLISH = Code("en", "RFC5646", "English")

SIDES = {Side.LEFT: codes.SCT.Left, Side.RIGHT: codes.SCT.Right}
RECIST_CLASSES = {
    Recist.NORMAL: codes.DCM.NonLesionAtBaseline,
    Recist.NON_TARGET: codes.DCM.NonTargetLesionAtBaseline,
    Recist.TARGET: codes.DCM.TargetLesionAtBaseline,
}
RESPONSES = {
    Response.COMPLETE: codes.DCM.TargetLesionCompleteResponse,
    Response.PARTIAL: codes.DCM.TargetLesionPartialResponse,
    Response.STABLE: codes.DCM.TargetLesionStableDisease,
    Response.PROGRESSION: codes.DCM.TargetLesionProgressiveDisease,
    Response.NOT_EVALUABLE: private("not-evaluable", "Not evaluable"),
}

_MEDIASTINAL_ZONES = {"upper", "aortopulmonary", "subcarinal", "lower"}
_SITES = {code.value: code for code in codes.cid7600.concepts.values()}


def finding(lesion: Node | Mass) -> Code:
    return codes.SCT.Mass if isinstance(lesion, Mass) else codes.SCT.LymphNode


def site(lesion: Node | Mass) -> Code:
    """The nearest standard code, which has neither the station's number nor its side."""
    if isinstance(lesion, Mass):
        zones = {STATIONS[name].zone for name in lesion.stations}
        return codes.SCT.Mediastinum if zones & _MEDIASTINAL_ZONES else codes.SCT.Chest
    code = STATIONS[lesion.station].sct_code if lesion.station else None
    return _SITES[code] if code else codes.SCT.MediastinalLymphNode


def station(name: str) -> Code:
    return private(name, f"{name}, {STATIONS[name].description}")

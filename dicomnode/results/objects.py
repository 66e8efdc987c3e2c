"""What the node needs to know of the result objects and files. Light to import."""

from dataclasses import dataclass
from enum import StrEnum, auto

MANUFACTURER = "Mediastinode"
# In a folder of results.
FINDINGS_FILE, STORE_FILE = "findings.json", "maps.npz"
SUMMARY_FILE, KEY_IMAGES = "summary.png", "key-images"


class Kind(StrEnum):
    SEG = auto()
    SR = auto()
    COLOUR_MAP = auto()


@dataclass(frozen=True)
class ResultObject:
    """One DICOM file, in Explicit VR Little Endian."""

    kind: Kind
    path: str  # relative to the result folder
    sop_class_uid: str
    sop_instance_uid: str
    series_instance_uid: str


@dataclass(frozen=True)
class Revision:
    number: int = 1
    predecessors: tuple[ResultObject, ...] = ()  # what this revision replaces, in the same study
    reviewer: str | None = None


FIRST_REVISION = Revision()

"""The one list of reasons and warnings. Messages never hold patient identifiers."""

from dataclasses import dataclass
from enum import StrEnum, auto


class Code(StrEnum):
    # The input cannot be used.
    NO_IMAGES = auto()
    UNREADABLE = auto()
    TOO_LARGE = auto()
    NOT_CT = auto()
    LOCALIZER = auto()
    NOT_AXIAL = auto()
    DERIVED_IMAGE = auto()
    OWN_RESULT = auto()
    TOO_FEW_SLICES = auto()
    SLICE_GAP = auto()
    INCONSISTENT_GEOMETRY = auto()
    BETTER_SERIES = auto()
    NOT_ROUTED = auto()
    INCOMPLETE_SERIES = auto()
    BAD_CONTOURS = auto()
    BAD_TABLE = auto()
    BAD_MODEL = auto()
    BAD_TRAINING_SET = auto()
    BAD_REVIEW = auto()
    # The scan cannot be judged.
    NOT_CHEST = auto()
    NOT_HOUNSFIELD = auto()
    NO_CARINA = auto()
    IMPLAUSIBLE_ANATOMY = auto()
    # A fault of ours.
    ANALYSIS_FAILED = auto()
    # Warnings on a result.
    NO_CONTRAST = auto()
    THICK_SLICES = auto()
    PARTIAL_COVERAGE = auto()
    UNCERTAIN_ANATOMY = auto()
    GANTRY_TILT = auto()
    UNEVEN_SPACING = auto()
    PRIOR_NOT_USED = auto()


@dataclass(frozen=True)
class Reason:
    code: Code
    message: str


class Refusal(Exception):
    """The input cannot be judged, for a reason that its sender can act on."""

    def __init__(self, code: Code, message: str) -> None:
        super().__init__(code, message)  # both, so that it crosses process boundaries
        self.reason = Reason(code, message)

    @classmethod
    def of(cls, reason: Reason) -> Refusal:
        return cls(reason.code, reason.message)

    def __str__(self) -> str:
        return f"{self.reason.code}: {self.reason.message}"

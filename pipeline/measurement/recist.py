"""The sizes at which RECIST 1.1 classes a lymph node."""

from pipeline.findings import Recist

ENLARGED_MM = 10.0
TARGET_MM = 15.0


def shown_mm(length_mm: float) -> float:
    """A length as it is reported. Classes and limits apply to this, so that the two agree."""
    return round(float(length_mm), 1)


def recist_class(short_axis_mm: float) -> Recist:
    if shown_mm(short_axis_mm) >= TARGET_MM:
        return Recist.TARGET
    return Recist.NON_TARGET if shown_mm(short_axis_mm) >= ENLARGED_MM else Recist.NORMAL

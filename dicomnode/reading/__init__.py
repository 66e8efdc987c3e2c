"""Instances into one checked volume, and contours into masks.

Names are imported on first use: the listener needs headers, but neither ITK nor SciPy.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dicomnode.reading.choice import (
        Choice,
        Skipped,
        choose,
        is_poor,
        passed_over_for,
        supersedes,
    )
    from dicomnode.reading.contours import read_contours
    from dicomnode.reading.eligibility import TRANSFER_SYNTAXES, why_ineligible
    from dicomnode.reading.files import read_dataset
    from dicomnode.reading.header import CT_CLASSES, Header, Instance, Plane
    from dicomnode.reading.inputs import Inputs, find_inputs
    from dicomnode.reading.loading import load_series, read_series
    from dicomnode.reading.series import Frame, Series
    from dicomnode.reading.splitting import find_stacks
    from dicomnode.reading.stack import Stack, why_unusable

__all__ = [
    "CT_CLASSES",
    "TRANSFER_SYNTAXES",
    "Choice",
    "Frame",
    "Header",
    "Inputs",
    "Instance",
    "Plane",
    "Series",
    "Skipped",
    "Stack",
    "choose",
    "find_inputs",
    "find_stacks",
    "is_poor",
    "load_series",
    "passed_over_for",
    "read_contours",
    "read_dataset",
    "read_series",
    "supersedes",
    "why_ineligible",
    "why_unusable",
]

# Each comes after those that it imports, so a name is found where it is defined.
_MODULES = "files header eligibility stack splitting choice inputs series loading contours"


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    modules = (import_module(f"{__name__}.{module}") for module in _MODULES.split())
    return next(getattr(module, name) for module in modules if hasattr(module, name))

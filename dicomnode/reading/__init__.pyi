from .choice import Choice, Skipped, choose, is_poor, passed_over_for, supersedes
from .contours import read_contours
from .eligibility import TRANSFER_SYNTAXES, why_ineligible
from .files import read_dataset
from .header import CT_CLASSES, Header, Instance, Plane
from .inputs import Inputs, find_inputs
from .loading import load_series, read_series
from .series import Frame, Series
from .splitting import find_stacks
from .stack import Stack, why_unusable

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

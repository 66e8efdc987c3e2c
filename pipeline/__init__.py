"""A CT volume in, findings out."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pipeline.analysis import analyze

__all__ = ["analyze"]

# ONNX Runtime reports its use to Microsoft unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def __getattr__(name: str) -> object:
    """Import the analysis on first use: the command line needs only the light modules."""
    if name != "analyze":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from pipeline.analysis import analyze

    return analyze

"""One node up close: its boundary, shape and texture, and a site's own malignancy model."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pipeline.characterization.codes import CODED_FEATURES
    from pipeline.characterization.features import characterize
    from pipeline.characterization.malignancy import MalignancyModel
    from pipeline.characterization.seeded import segment_at

__all__ = ["CODED_FEATURES", "MalignancyModel", "characterize", "segment_at"]

_MODULES = {
    "CODED_FEATURES": "codes",
    "MalignancyModel": "malignancy",
    "characterize": "features",
    "segment_at": "seeded",
}


def __getattr__(name: str) -> object:
    """Import on first use: the service checks a model file without loading image libraries."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

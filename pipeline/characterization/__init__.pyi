from .codes import CODED_FEATURES
from .features import characterize
from .malignancy import MalignancyModel
from .seeded import segment_at

__all__ = ["CODED_FEATURES", "MalignancyModel", "characterize", "segment_at"]

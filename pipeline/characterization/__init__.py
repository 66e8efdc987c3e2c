"""One node up close: its boundary, shape and texture, and a site's own malignancy model."""

from pipeline.characterization.seeded import segment_at

__all__ = ["segment_at"]

"""Every feature of one node, as one flat table."""

from pipeline.characterization import morphology, texture
from pipeline.characterization.section import largest_section
from pipeline.measurement.masks import mask_of, trimmed
from pipeline.volume import Volume

SIGNIFICANT_DIGITS = 6  # far more than CT carries, and few enough to be equal on every machine


def characterize(scan: Volume, membership: Volume) -> dict[str, float]:
    """`membership` is a float membership or a mask on a crop of the scan's grid."""
    mask = mask_of(membership)
    if not mask.array.any():
        raise ValueError("the membership never rises above the contour level")
    mask = trimmed(mask)
    section = largest_section(scan, mask)
    groups = {
        "shape": morphology.shape_features(section),
        "intensity": morphology.intensity_features(section),
        "solid": morphology.solid_features(mask),
        "glcm": texture.node_cooccurrence(section),
        "box_glcm": texture.box_cooccurrence(section),
        "variogram": texture.plain_variogram(section),
        "noisy_variogram": texture.noisy_variogram(section),
        "synthetic_variogram": texture.synthetic_variogram(section),
    }
    return {
        f"{group}_{name}": float(f"{value:.{SIGNIFICANT_DIGITS}g}")
        for group, values in groups.items()
        for name, value in values.items()
    }

"""The 19 morphological features of Cai et al. (2012), and IBSI's measures of shape in 3D."""

import numpy as np
from skimage import measure

from pipeline.characterization.section import Section
from pipeline.volume import Volume

HETEROGENEITY_TOLERANCE = 0.1  # the paper's default
BOX_SIZES = 6
POINTS_PER_STEP = 16  # of the boundary, so that it is seen in boxes whose corner it only clips
GRID_SHIFTS = 4  # the count at one position of the grid is erratic for a node of 10 pixels


def shape_features(section: Section) -> dict[str, float]:
    mm = section.pixel_mm
    (region,) = measure.regionprops(section.mask.astype(np.uint8))
    return {
        "area_mm2": region.area * mm**2,
        "major_axis_mm": region.axis_major_length * mm,
        "minor_axis_mm": region.axis_minor_length * mm,
        "eccentricity": region.eccentricity,
        "orientation_deg": np.degrees(region.orientation) % 180 - 90,  # scikit-image's is from y
        "convex_area_mm2": region.area_convex * mm**2,
        "filled_area_mm2": region.area_bbox * mm**2,  # the paper's name for the bounding box
        "euler_number": region.euler_number,
        "equivalent_diameter_mm": region.equivalent_diameter_area * mm,
        "solidity": region.solidity,
        "extent": region.extent,
        "perimeter_mm": region.perimeter_crofton * mm,
        "fractal_dimension": fractal_dimension(section.mask),
    }


def intensity_features(section: Section) -> dict[str, float]:
    hu, grey = section.hu[section.mask], section.grey[section.mask]
    deviates = np.abs(grey - grey.mean()) > HETEROGENEITY_TOLERANCE * grey.mean() + 1e-9
    return {
        "maximum_hu": hu.max(),
        "minimum_hu": hu.min(),
        "range_hu": np.ptp(hu),
        "median_hu": float(np.median(hu)),
        "density_hu": hu.mean(),
        "heterogeneity": deviates.mean(),
    }


def fractal_dimension(mask: np.ndarray) -> float:
    """The boundary's box-counting dimension, over boxes from 2 pixels to a quarter of its size."""
    rings = measure.find_contours(np.pad(mask, 1), 0.5)
    fractions = np.linspace(0, 1, POINTS_PER_STEP, endpoint=False)[:, None, None]
    points = np.concatenate(
        [(ring[:-1] + fractions * np.diff(ring, axis=0)).reshape(-1, 2) for ring in rings]
    )
    points -= points.min(0)
    largest = points.max() / 4
    sizes = np.geomspace(min(2, largest / 2), largest, BOX_SIZES)
    shifts = (np.arange(GRID_SHIFTS)[:, None] + 0.5) * [1, 3] / GRID_SHIFTS % 1
    counts = [
        np.mean([len(np.unique(np.floor(points / size + shift) @ [1, 1j])) for shift in shifts])
        for size in sizes
    ]
    return float(-np.polyfit(np.log(sizes), np.log(counts), 1)[0])


def solid_features(mask: Volume) -> dict[str, float]:
    """A single voxel counts as round."""
    steps = mask.grid.steps_lps_mm
    corners, faces, _, _ = measure.marching_cubes(np.pad(mask.array, 1).astype(np.float32), 0.5)
    a, b, c = (corners @ steps)[faces.T]
    area_mm2 = np.linalg.norm(np.cross(b - a, c - a), axis=1).sum() / 2
    volume_mm3 = abs((a * np.cross(b, c)).sum()) / 6

    centres = np.argwhere(mask.array) @ steps
    spread = np.cov(centres.T) if len(centres) > 1 else np.zeros((3, 3))
    least, minor, major = 4 * np.sqrt(np.linalg.eigvalsh(spread).clip(0).round(9))
    return {
        "surface_area_mm2": area_mm2,
        "sphericity": (36 * np.pi * volume_mm3**2) ** (1 / 3) / area_mm2,
        "major_axis_mm": major,
        "minor_axis_mm": minor,
        "least_axis_mm": least,
        "elongation": minor / major if major else 1.0,
        "flatness": least / major if major else 1.0,
    }

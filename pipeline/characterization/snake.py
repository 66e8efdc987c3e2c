"""The gradient vector flow (GVF) snake of Xu and Prince, with the repulsive force of Cai et al.

The force is the gradient of an edge map, reversed outside the starting curve, so that the edges of
neighbours push the snake away where they would have drawn it in. GVF then spreads it.
"""

import numpy as np
from scipy import ndimage
from skimage.measure import find_contours

from pipeline.characterization.diffusion import diffuse, estimate_noise
from pipeline.measurement.contour import LEVEL
from pipeline.volume import Grid, Volume

FLOW_SMOOTHNESS = 0.1  # mu; the explicit scheme is stable below 0.25
FLOW_STEPS = 40  # the flow reaches about 6 pixels from an edge
TENSION = 0.02  # alpha
RIGIDITY = 0.1  # beta
PACE_PX = 1.0
HALF_PACE_FLOW = 1.0  # full pace everywhere would let noise steer
SNAKE_STEPS = 40
RESAMPLE_EVERY = 10
MIN_POINTS = 12
INSET_PX = 2.5

EDGE_SIGMA_PX = 0.8
UNLIKE_HU = 110  # the limit of difference from the node: air then pulls no harder than fat
START_MARGIN_MM = 2.5  # the starting curve must enclose the true border
CONTEXT_MM = 8.0


def edge_map(image: np.ndarray) -> np.ndarray:
    """The gradient's magnitude, from 0 to 1."""
    edges = ndimage.gaussian_gradient_magnitude(image.astype(np.float32), EDGE_SIGMA_PX)
    return edges / max(edges.max(), np.finfo(np.float32).tiny)


def gradient_vector_flow(force: np.ndarray) -> np.ndarray:
    """Solve  mu laplace(v) = |force|^2 (v - force)  for a field shaped (2, rows, columns)."""
    weight = (force**2).sum(0)
    flow = force
    for _ in range(FLOW_STEPS):
        spread = flow + FLOW_SMOOTHNESS * ndimage.laplace(flow, axes=(1, 2))
        flow = (spread + weight * force) / (1 + weight)
    return flow


def run_snake(edges: np.ndarray, start: np.ndarray, *, repulsive: bool = True) -> np.ndarray:
    """From the outline of the mask `start` to a closed curve of (row, column) points."""
    force = np.array(np.gradient(edges))
    flow = gradient_vector_flow(np.where(start, force, -force) if repulsive else force)
    flow /= np.hypot(*flow) + HALF_PACE_FLOW

    # Beyond the region the reversed force would drive the curve away from its own edge too, so
    # the curve starts a little inside and stays inside.
    depth = ndimage.distance_transform_edt(np.pad(start, 1))
    curve = max(find_contours(depth, min(INSET_PX, depth.max() / 2)), key=len) - 1
    reach = start if repulsive else np.ones_like(start)
    for step in range(SNAKE_STEPS):
        if step % RESAMPLE_EVERY == 0:
            curve = _evenly_spaced(curve)
            bend = 2 - 2 * np.cos(2 * np.pi * np.fft.rfftfreq(len(curve)))
            stiffness = (1 + TENSION * bend + RIGIDITY * bend**2)[:, None]
        pull = [ndimage.map_coordinates(part, curve.T, order=1, mode="nearest") for part in flow]
        pulled = curve + PACE_PX * np.transpose(pull)
        allowed = ndimage.map_coordinates(reach, pulled.T, order=0)
        moved = np.fft.rfft(np.where(allowed[:, None], pulled, curve), axis=0)
        curve = np.fft.irfft(moved / stiffness, len(curve), axis=0)  # the semi-implicit step
    return curve


def fill_curve(curve: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A membership whose contour is the curve, going from 0 to 1 across two pixels."""
    pixels = np.indices(shape).reshape(2, -1).T @ [1, 1j]
    corners = curve @ [1, 1j]
    offsets, sides = pixels[:, None] - corners, np.roll(corners, -1) - corners
    along = ((offsets * sides.conj()).real / (np.abs(sides) ** 2 + 1e-12)).clip(0, 1)
    distance = np.abs(offsets - along * sides).min(1)
    inside = np.abs(np.angle((offsets - sides) * offsets.conj()).sum(1)) > np.pi
    return (LEVEL + np.where(inside, distance, -distance) / 2).clip(0, 1).reshape(shape)


def refine_contour(scan: Volume, membership: Volume, *, repulsive: bool = True) -> Volume:
    """Move the outline on each of its slices to the nearest edge of the diffused CT."""
    grid = _grid_around(scan, membership)
    inside = membership.nearest(grid).array > LEVEL
    hu = scan.nearest(grid).array
    node_hu = float(np.median(hu[inside]))
    noise = estimate_noise(np.where(inside, hu, np.nan))
    smooth = diffuse(hu.clip(node_hu - UNLIKE_HU, node_hu + UNLIKE_HU), noise)
    unlike = np.abs(smooth - node_hu)  # fat and contrast alike, so no edge lies between those two
    refined = np.zeros(grid.shape, np.float32)
    for z in np.flatnonzero(inside.any((1, 2))):
        gap_mm = ndimage.distance_transform_edt(~inside[z], sampling=grid.spacing_mm[1:])
        curve = run_snake(edge_map(unlike[z]), gap_mm <= START_MARGIN_MM, repulsive=repulsive)
        refined[z] = fill_curve(curve, grid.shape[1:])
    return Volume(refined, grid)


def _grid_around(scan: Volume, membership: Volume) -> Grid:
    voxels_lps_mm = membership.grid.to_lps(np.argwhere(membership.array > LEVEL))
    return scan.grid.crop(scan.grid.box_around(voxels_lps_mm, (0, CONTEXT_MM, CONTEXT_MM)))


def _evenly_spaced(curve: np.ndarray) -> np.ndarray:
    """Points a pixel apart."""
    ring = np.vstack([curve, curve[:1]])
    travelled = np.r_[0, np.linalg.norm(np.diff(ring, axis=0), axis=1).cumsum()]
    stops = np.linspace(0, travelled[-1], max(MIN_POINTS, round(travelled[-1])), endpoint=False)
    return np.transpose([np.interp(stops, travelled, along) for along in ring.T])

"""Edge-enhanced nonlinear diffusion (Cai et al. 2012): total variation that spares edges.

    du/dt = div(grad u / |grad u|) + w(x) (f - u),    w = k |grad (G * f)| / noise^2

The steady state minimises  sum |grad u| + w/2 (u - f)^2. The primal-dual method of Chambolle and
Pock reaches it in tens of steps, where explicit time steps need thousands.
"""

import numpy as np
from scipy import ndimage

EDGE_SIGMA_PX = 1.0
EDGE_FIDELITY = 2.0  # k: pure noise then gets w = 0.5 / noise, about the usual weight of plain TV
MAD_TO_SD = 1.4826
IN_PLANE = (-2, -1)


def estimate_noise(image: np.ndarray) -> float:
    """The noise's standard deviation, from pixels two apart: CT's neighbours are correlated.

    NaN marks pixels to leave out.
    """
    differences = image[..., 2:].astype(np.float32) - image[..., :-2]
    differences = differences[~np.isnan(differences)]
    if not differences.size:
        return 0.0
    return float(MAD_TO_SD * np.median(np.abs(differences)) / np.sqrt(2))


def diffuse(image: np.ndarray, noise: float, *, steps: int = 30) -> np.ndarray:
    """Denoise a slice, or each slice of a stack. `noise` is a standard deviation."""
    if noise <= 0:
        return image.astype(np.float32)
    observed = image.astype(np.float32) / np.float32(noise)
    slopes = [
        ndimage.gaussian_filter(observed, EDGE_SIGMA_PX, order=order, axes=IN_PLANE)
        for order in ((0, 1), (1, 0))
    ]
    step = np.float32(8**-0.5)  # the largest that is stable in two dimensions
    fidelity = step * EDGE_FIDELITY * np.hypot(*slopes)
    pull, damping = fidelity * observed, 1 / (1 + fidelity)

    smooth = ahead = observed
    flux_y, flux_x = np.zeros_like(observed), np.zeros_like(observed)
    for _ in range(steps):
        flux_y[..., :-1, :] += step * np.diff(ahead, axis=-2)
        flux_x[..., :-1] += step * np.diff(ahead, axis=-1)
        length = np.sqrt(np.maximum(flux_y * flux_y + flux_x * flux_x, 1))
        flux_y /= length
        flux_x /= length
        divergence = flux_y + flux_x
        divergence[..., 1:, :] -= flux_y[..., :-1, :]
        divergence[..., 1:] -= flux_x[..., :-1]
        previous, smooth = smooth, (smooth + step * divergence + pull) * damping
        ahead = 2 * smooth - previous
    return smooth * np.float32(noise)

"""The centre lines of a branching lumen, as a tree of points."""

from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse.csgraph import dijkstra
from scipy.spatial.distance import cdist

from pipeline.volume import Volume

MIN_BRANCH_MM = 6  # beyond its parent's wall; a shorter spur is a bump in the wall


@dataclass(frozen=True, eq=False)
class Branch:
    """The stretch from one fork to the next."""

    points_lps_mm: np.ndarray
    children: tuple[Branch, ...]

    @property
    def all_points_lps_mm(self) -> np.ndarray:
        return np.vstack([self.points_lps_mm, *(c.all_points_lps_mm for c in self.children)])


def trace(lumen: Volume, root_lps_mm: np.ndarray) -> Branch:
    """Join the farthest unexplained voxel to the tree, along the middle, until none is left."""
    lumen = lumen.crop(ndimage.find_objects(lumen.array.view(np.uint8))[0])
    padded = np.pad(lumen.array, 1)
    voxels = np.argwhere(padded)
    points = lumen.grid.to_lps(voxels - 1)
    radius_mm = ndimage.distance_transform_edt(padded, lumen.grid.spacing_mm)[padded]
    steps_mm = _neighbours(padded, lumen.grid.spacing_mm)
    root = int((np.linalg.norm(points - root_lps_mm, axis=1) - radius_mm).argmin())
    along_mm = dijkstra(steps_mm, indices=root)
    _, parent = dijkstra(steps_mm.multiply(radius_mm**-2), indices=root, return_predecessors=True)

    children: dict[int, list[int]] = {root: []}
    left = np.isfinite(along_mm)
    while left.any():
        path = [int(np.where(left, along_mm, -1).argmax())]
        while path[-1] not in children:
            path.append(int(parent[path[-1]]))
        open_ = np.flatnonzero(left)
        gaps_mm = cdist(points[open_], points[path])
        left[open_[(gaps_mm <= radius_mm[path] + MIN_BRANCH_MM).any(1)]] = False
        # Paths part well before their tubes do: fork where the new one leaves the old lumen.
        tree = list(children)
        gaps_mm = cdist(points[path], points[tree])
        entry = int((gaps_mm <= radius_mm[tree]).any(1).argmax())
        path = [*path[:entry], tree[gaps_mm[entry].argmin()]]
        for child, fork in pairwise(path):
            children.setdefault(child, [])
            children.setdefault(fork, []).append(child)

    def branch(start: int) -> Branch:
        run = [start]
        while len(children[run[-1]]) == 1:
            run += children[run[-1]]
        return Branch(points[run], tuple(map(branch, children[run[-1]])))

    return branch(root)


def _neighbours(padded: np.ndarray, spacing_mm: np.ndarray) -> sparse.csr_array:
    """The distances between touching voxels, numbered in raster order."""
    voxels = np.argwhere(padded)
    number = np.full(padded.shape, -1, np.int32)
    number[padded] = np.arange(len(voxels))
    offsets = np.array([step for step in product((-1, 0, 1), repeat=3) if any(step)])
    others = number[tuple(np.moveaxis(voxels[:, None] + offsets, 2, 0))]
    rows, which = np.nonzero(others >= 0)
    lengths_mm = np.linalg.norm(offsets * spacing_mm, axis=1)[which]
    edges = rows.astype(np.int32), others[rows, which]
    return sparse.csr_array((lengths_mm, edges), shape=(len(voxels),) * 2)

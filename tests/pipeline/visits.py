"""Labelled scans, later visits simulated from them, and a method that reads the labels."""

import json
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain, cycle
from unittest.mock import patch

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from pipeline import analyze
from pipeline.anatomy.structures import FIRST_NODE, Structure
from pipeline.detection.candidate import Candidate
from pipeline.measurement.masks import centroid_lps_mm, labelled_parts
from pipeline.measurement.summary import with_lesions
from pipeline.options import Options
from pipeline.phantom import DEFAULT_NODES, make_phantom
from pipeline.volume import AIR_HU, Grid, Volume

FAT_HU, NODE_HU = -90, 55
NEW_LABEL = 200


@dataclass(frozen=True, eq=False)
class Visit:
    ct: Volume
    labels: Volume
    probes_lps_mm: tuple = ()  # points well inside stations

    @classmethod
    def read(cls, ct_folder, labels_folder):
        ct = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(ct_folder)))
        labels = sitk.ReadImage(labels_folder / "labels.nii.gz")
        probes = json.loads((labels_folder / "labels.json").read_text())["probes"]
        points = tuple(p["lps_mm"] for p in probes if p["station"][0] in "234567")
        return cls(Volume.from_image(ct), Volume.from_image(labels), points)

    def nodes(self):
        parts = labelled_parts(self.labels)
        return {label: mask for label, mask in parts.items() if label >= FIRST_NODE}

    def label_of(self, findings, lesion):
        """The labelled node on which most of a lesion lies, or 0."""
        ids = findings.maps.nodes
        labels = self.labels.nearest(ids.grid).array[ids.array == lesion.id]
        return int(np.bincount(labels[labels >= FIRST_NODE], minlength=1).argmax())


@dataclass
class LabelMethod:
    """Stands in for a trained method. A node of confidence 0 is not seen at all."""

    visit: Visit
    confidences: dict = field(default_factory=dict)
    min_confidence: float = 0.5

    def segment(self, scan, chest):
        labels = self.visit.labels.nearest(Grid.covering(chest.low_lps_mm, chest.high_lps_mm, 1.5))
        self.anatomy = labels.with_array(labels.array * (labels.array < Structure.MASS))
        return self

    def candidates(self):
        return [
            Candidate(mask.with_array(mask.array.astype(np.float32)), confidence)
            for label, mask in self.visit.nodes().items()
            if (confidence := self.confidences.get(label, 0.9))
        ]


def analyze_labelled(visit, options=None, *, confidences=None, **arguments):
    method = LabelMethod(visit, confidences or {})
    with patch("pipeline.analysis.cached_method", return_value=(method, "labels")):
        return analyze(visit.ct, options or Options(), **arguments)


def with_uids(findings, visit):
    """As the results do; here a node's UID is its label."""
    uids = [old.tracking_uid or str(visit.label_of(findings, old)) for old in findings.lesions]
    lesions = zip(findings.lesions, uids, strict=True)
    return with_lesions(findings, [replace(old, tracking_uid=uid) for old, uid in lesions])


@cache
def phantom_visit(nodes=DEFAULT_NODES):
    phantom = make_phantom(nodes)
    return Visit(phantom.ct, phantom.labels)


@cache
def phantom_findings():
    return with_uids(analyze_labelled(phantom_visit()), phantom_visit())


def course_of_disease(visit, baseline, target_scale, *, slice_mm=3.0, seed=0):
    """A later visit: targets scaled, one other node removed, the rest grown, shrunk or left, and
    one new node, `NEW_LABEL`, at the probe farthest from them all."""
    targets = [int(node.tracking_uid) for node in baseline.lesions if node.is_target]
    others = [int(node.tracking_uid) for node in baseline.lesions if not node.is_target]
    scales = dict(zip(others[::-1], chain([0], cycle([0.6, 1.4, 1])), strict=False))
    scales |= dict.fromkeys(targets, target_scale)
    centres = np.array([centroid_lps_mm(mask) for mask in visit.nodes().values()])
    free = max(visit.probes_lps_mm, key=lambda at: np.linalg.norm(centres - at, axis=1).min())
    added = [(NEW_LABEL, np.array(free), 15)]
    return later_visit(visit, scales=scales, added=added, slice_mm=slice_mm, seed=seed)


def later_visit(visit, *, scales, added=(), slice_mm=3.0, seed=0):
    """A moved, turned and deformed copy with other voxels, noise, enhancement and coverage.

    `scales` maps a node's label to its growth, 0 to remove it. `added` holds the label, centre
    and diameter of new nodes.
    """
    random = np.random.default_rng(seed)
    edited = Visit(*(volume.with_array(volume.array.copy()) for volume in (visit.ct, visit.labels)))
    for label, scale in scales.items():
        mask = edited.nodes()[label]
        _scale(edited, mask, scale) if scale else _remove(edited, mask, label)
    for label, centre_lps_mm, diameter_mm in added:
        box, offsets = _around(edited, centre_lps_mm, diameter_mm)
        ball = np.linalg.norm(offsets, axis=-1) < diameter_mm / 2
        edited.ct.array[box][ball], edited.labels.array[box][ball] = NODE_HU, label
    vessels = (edited.labels.array > 0) & (edited.labels.array < Structure.ESOPHAGUS)
    edited.ct.array[vessels] += int(random.integers(20, 120))

    arch = centroid_lps_mm(visit.labels.with_array(visit.labels.array == Structure.AORTIC_ARCH))
    shift_mm = random.uniform(-40, 40, 3)
    corners = visit.ct.grid.corners_lps_mm
    low = np.maximum(corners.min(0), arch - [160, 130, random.uniform(170, 220)])
    high = np.minimum(corners.max(0), arch + np.array([160, 130, random.uniform(90, 120)]))
    grid = Grid.covering(low - shift_mm, high - shift_mm, (slice_mm, 0.95, 0.95))
    motion = _motion(grid, arch - shift_mm, shift_mm, random)
    ct = _moved(edited.ct, grid, motion, sitk.sitkLinear, AIR_HU)
    noise_hu = 15 * random.standard_normal(grid.shape, np.float32)
    labels = _moved(edited.labels, grid, motion, sitk.sitkNearestNeighbor, 0)
    return Visit(Volume((ct + noise_hu).astype(np.int16), grid), Volume(labels, grid))


def _around(visit, centre_lps_mm, reach_mm):
    box = visit.ct.grid.box_around(centre_lps_mm, reach_mm)
    grid = visit.ct.grid.crop(box)
    return box, grid.to_lps(np.moveaxis(np.indices(grid.shape), 0, -1)) - centre_lps_mm


def _scale(visit, mask, scale):
    """Grow or shrink a node, its surroundings giving way or closing in."""
    points = mask.grid.to_lps(np.argwhere(mask.array))
    variances, axes = np.linalg.eigh(np.cov(points.T))
    semi_axes_mm = np.sqrt(5 * variances) + 1  # of the ellipsoid with the node's moments
    reach = max(scale, 1) + 0.8
    centre = points.mean(0)
    box, offsets = _around(visit, centre, reach * semi_axes_mm.max())
    radius = np.linalg.norm(offsets @ axes / semi_axes_mm, axis=-1, keepdims=True) + 1e-6
    source = np.interp(radius, [0, scale, reach, 999], [0, 1, reach, 999])
    index = visit.ct.grid.crop(box).to_index(centre + offsets * source / radius)
    for volume, order in ((visit.ct, 1), (visit.labels, 0)):
        volume.array[box] = ndimage.map_coordinates(
            volume.array[box], np.moveaxis(index, -1, 0), order=order, mode="nearest"
        )


def _remove(visit, mask, label):
    box = visit.ct.grid.box_around(mask.grid.corners_lps_mm, 3)
    node = visit.labels.array[box] == label
    visit.labels.array[box][node] = 0
    rim = ndimage.binary_dilation(node) & (visit.labels.array[box] == 0)
    visit.ct.array[box][rim] = np.minimum(visit.ct.array[box][rim], FAT_HU)


def _motion(grid, centre_lps_mm, shift_mm, random):
    """Up to 6 degrees about each axis, a breath's stretch, and smooth bends of 4 mm (SD) a side."""
    coarse = Grid.covering(*grid.corners_lps_mm[[0, -1]] + np.array([[-10], [10]]), 10)
    offsets = coarse.to_lps(np.moveaxis(np.indices(coarse.shape), 0, -1)) - centre_lps_mm
    turn = sitk.Euler3DTransform((0, 0, 0), *np.radians(random.uniform(-6, 6, 3)))
    linear = np.reshape(turn.GetMatrix(), (3, 3)) * random.uniform(0.93, 1.07, 3)
    bends = ndimage.gaussian_filter(random.normal(size=offsets.shape), (3, 3, 3, 0), mode="wrap")
    moves = offsets @ linear.T - offsets + shift_mm + 4 * bends / bends.std()
    image = sitk.GetImageFromArray(moves, isVector=True)
    image.CopyInformation(Volume(np.zeros(coarse.shape), coarse).to_image())
    return sitk.DisplacementFieldTransform(image)


def _moved(volume, grid, motion, interpolator, fill):
    image = sitk.Resample(
        volume.to_image(), grid.shape[::-1], motion, interpolator, *grid.itk_geometry, fill
    )
    return sitk.GetArrayFromImage(image)

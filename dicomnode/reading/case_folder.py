"""Our own layout of a labelled scan: NAME/ with the CT, a label map and labels.json."""

import hashlib
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import SimpleITK as sitk
from pydantic import AfterValidator, BaseModel, Field, ValidationError
from scipy import ndimage

from dicomnode.reading.contours import read_contours, read_label_file
from dicomnode.reading.files import is_dicom
from dicomnode.reading.header import Instance
from dicomnode.reading.inputs import VOLUME_SUFFIXES, walk
from dicomnode.reading.loading import load_series, read_series
from pipeline.anatomy.structures import FIRST_NODE, Structure
from pipeline.learning.dataset import LabelledNode, LabelledScan, Probe
from pipeline.measurement.axes import measure_axes
from pipeline.measurement.masks import labelled_parts, place_in
from pipeline.measurement.splitting import split_nodes
from pipeline.reasons import Code, Refusal
from pipeline.stations.table import STATIONS
from pipeline.volume import CORNERS, IN_SLICE, Volume

LABELS_FILE = "labels.json"
HUMAN_FILE = "human-nodes.dcm"
SAME_TISSUE = 0.25  # the share of overlap by which the scoring, too, matches two contours
_RIM_VOXELS = 2


def _known_station(name: str) -> str:
    if name not in STATIONS:
        raise ValueError(f"it must be one of {', '.join(STATIONS)}")
    return name


Station = Annotated[str, AfterValidator(_known_station)]


class _Node(BaseModel):
    label: int = Field(ge=FIRST_NODE)
    station: Station | None = None
    sure: bool = True
    human: bool = False
    short_axis_mm: float | None = None


class _Probe(BaseModel):
    station: Station
    lps_mm: tuple[float, float, float]


class _Legend(BaseModel):
    format: Literal[1] = 1
    patient: str | None = Field(None, pattern="^[0-9a-f]+$")  # a `patient_key`
    contrast: bool | None = None
    has_anatomy: bool | None = None  # None: if any structure but a mass is named
    all_nodes_labelled: bool | None = None
    structures: dict[Literal[tuple(s.name.lower() for s in Structure)], int] = {}  # type: ignore[valid-type]
    nodes: list[_Node]
    probes: list[_Probe] = []


def patient_key(patient_id: str) -> str:
    return hashlib.sha256(patient_id.encode()).hexdigest()[:16]


def describe_case(folder: Path) -> tuple[str, bool | None]:
    """The patient's key, and whether the scan has contrast."""
    legend = _legend(folder)
    _volume_file(folder, "labels")
    patient_id = ""
    if image := next(filter(is_dicom, walk(folder / "ct")), None):
        patient_id = Instance.read(image).header.patient_id
    else:
        _volume_file(folder, "ct")
    return legend.patient or patient_key(patient_id or folder.resolve().name), legend.contrast


def load_case(folder: Path, *, partial: bool) -> LabelledScan:
    legend = _legend(folder)
    images = folder / "ct"
    series = read_series(images) if images.is_dir() else load_series(_volume_file(folder, "ct"))
    labels = read_label_file(_volume_file(folder, "labels"), series)
    labels = labels.with_array(_in_our_values(labels.array, legend))
    masks = labelled_parts(labels)
    if absent := [node.label for node in legend.nodes if node.label not in masks]:
        raise Refusal(Code.BAD_TRAINING_SET, f"The label map lacks node {absent[0]}.")
    nodes = [
        LabelledNode(
            **node.model_dump(exclude={"short_axis_mm"}),
            short_axis_mm=node.short_axis_mm or short_axis_of(masks[node.label]),
        )
        for node in legend.nodes
    ]
    if (folder / HUMAN_FILE).exists() and Structure.MASS in masks:
        human = read_contours(folder / HUMAN_FILE, series)
        nodes += _masses_to_nodes(labels, human, first_label=max(*masks, FIRST_NODE - 1) + 1)
    complete, anatomy = legend.all_nodes_labelled, legend.has_anatomy
    return LabelledScan(
        ct=series.scan,
        labels=compact(labels),
        nodes=tuple(nodes),
        probes=tuple(Probe(probe.station, probe.lps_mm) for probe in legend.probes),
        has_anatomy=bool(legend.structures.keys() - {"mass"}) if anatomy is None else anatomy,
        all_nodes_labelled=not partial if complete is None else complete,
    )


def write_case(folder: Path, scan: LabelledScan, *, patient: str = "") -> None:
    """`patient` keeps a patient's scans in one fold; only its hash is stored."""
    steps = scan.ct.grid.steps_lps_mm / scan.ct.grid.spacing_mm[:, None]
    suffix = ".nii.gz" if np.allclose(steps @ steps.T, np.eye(3), atol=1e-4) else ".nrrd"  # tilt
    present = labelled_parts(scan.labels)
    legend = _Legend(
        patient=patient_key(patient) if patient else None,
        has_anatomy=scan.has_anatomy,
        all_nodes_labelled=scan.all_nodes_labelled,
        structures={each.name.lower(): each.value for each in Structure if each in present},
        nodes=[_Node(**asdict(node)) for node in scan.nodes],
        probes=[_Probe(**asdict(probe)) for probe in scan.probes],
    )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / LABELS_FILE).unlink(missing_ok=True)  # written last: it marks the case as whole
    for name, volume in (("ct", scan.ct), ("labels", scan.labels)):
        sitk.WriteImage(volume.to_image(), folder / f"{name}{suffix}", True, 1)
    (folder / LABELS_FILE).write_text(legend.model_dump_json(indent=1) + "\n")


def short_axis_of(mask: Volume) -> float:
    axes = measure_axes(mask)
    return round(axes.short_mm, 1) if axes else 0.0


def compact(labels: Volume) -> Volume:
    return labels.with_array(labels.array.astype(np.min_scalar_type(labels.array.max())))


def _legend(folder: Path) -> _Legend:
    path = folder / LABELS_FILE
    try:
        return _Legend.model_validate_json(path.read_text(encoding="utf-8-sig", errors="replace"))
    except ValidationError as invalid:
        error = invalid.errors()[0]
        where = ".".join(map(str, error["loc"]))
        raise Refusal(Code.BAD_TRAINING_SET, f"{path}: {where}: {error['msg']}.") from None


def _volume_file(folder: Path, stem: str) -> Path:
    for suffix in VOLUME_SUFFIXES:
        if (path := folder / f"{stem}{suffix}").exists():
            return path
    wanted = "a ct folder or ct.nii.gz" if stem == "ct" else f"{stem}.nii.gz"
    raise Refusal(Code.BAD_TRAINING_SET, f"{folder} has {LABELS_FILE} but lacks {wanted}.")


def _in_our_values(array: np.ndarray, legend: _Legend) -> np.ndarray:
    """Structures go by their names; a value that the legend does not explain is refused."""
    ours = {value: Structure[name.upper()].value for name, value in legend.structures.items()}
    ours |= {node.label: node.label for node in legend.nodes}
    drawn = array > 0
    values, ranks = np.unique(array[drawn], return_inverse=True)
    if unknown := [value for value in values.tolist() if value not in ours]:
        raise Refusal(Code.BAD_TRAINING_SET, f"{LABELS_FILE} does not name value {unknown[0]}.")
    result = np.zeros(array.shape, np.uint16)
    result[drawn] = np.array([ours[value] for value in values.tolist()], np.uint16)[ranks]
    return result


def _masses_to_nodes(labels: Volume, human: Volume, *, first_label: int) -> Iterable[LabelledNode]:
    """Where a person drew nodes over what we call a mass, their contour takes its place."""
    whole = labelled_parts(labels)[Structure.MASS]
    box = labels.grid.box_around(whole.grid.corners_lps_mm, labels.grid.spacing_mm * _RIM_VOXELS)
    near = labels.crop(box)
    drawn = human.nearest(near.grid).array > 0
    masses, count = ndimage.label(near.array == Structure.MASS, CORNERS)
    label = first_label
    for mass in (masses == number for number in range(1, count + 1)):
        if drawn[mass].mean() < SAME_TISSUE:
            continue
        near.array[mass] = 0
        node = ndimage.binary_dilation(mass & drawn, IN_SLICE, _RIM_VOXELS) & drawn
        for part in split_nodes(near.with_array(node & (near.array == 0))):
            labels.array[place_in(labels.grid, part.grid)][part.array] = label
            yield LabelledNode(label=label, short_axis_mm=short_axis_of(part), human=True)
            label += 1

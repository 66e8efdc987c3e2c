"""Labelled scans as archives deliver them: images and contours anywhere in one tree."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from dicomnode.reading.case_folder import SAME_TISSUE, compact, short_axis_of
from dicomnode.reading.choice import choose
from dicomnode.reading.contour_objects import CONTOUR_CLASSES, References, node_regions
from dicomnode.reading.contours import read_contours
from dicomnode.reading.eligibility import why_ineligible
from dicomnode.reading.files import read_dataset
from dicomnode.reading.header import Header
from dicomnode.reading.inputs import find_instances, volume_stem
from dicomnode.reading.loading import load_series
from dicomnode.reading.series import Series
from pipeline.anatomy.structures import FIRST_NODE
from pipeline.learning.dataset import LabelledNode, LabelledScan
from pipeline.measurement.given import split_contours
from pipeline.measurement.masks import place_in
from pipeline.reasons import Code, Refusal
from pipeline.stations.table import STATIONS
from pipeline.volume import Volume

_LABEL_WORD = re.compile(r"(seg(mentation)?|label|mask|annotation|contour)s?(t[rs])?|gt")
_NODE_WORD = re.compile(r"(lymph)?nodes?|lymph|lns?")
_IMAGE_WORD = re.compile(r"(ct|data|image|img|scan|volume)s?|0000")  # nnU-Net's channel number
_STATION = re.compile(r"(?:STATION ?(\d\d?[RLAP]?)|(?<![A-Z\d])(\d\d?[RLAP]))(?![A-Z\d])")


@dataclass
class Scan:
    """Little is kept of each, so that memory hardly grows with the archive."""

    place: Path  # a series' folder, or a file without its suffix
    files: list[str] = field(default_factory=list)
    series_uid: str = ""
    patient_id: str = ""
    frame_of_reference_uid: str = ""
    contrast: bool | None = None


@dataclass(frozen=True)
class Labels:
    path: Path
    complete: bool | None = None  # None: the file does not say
    human: bool = True
    stations: tuple[str | None, ...] = ()  # of each region, where its name has one


@dataclass(frozen=True)
class Pair:
    scan: Scan
    labels: tuple[Labels, ...]


def find_pairs(root: Path, files: list[Path]) -> list[Pair]:
    """Scans without labels are left out. Labels without a scan are an error: some were lost."""
    scans: dict[str, Scan] = {}
    objects: dict[str, tuple[Path, Header]] = {}
    masks = []
    for file in files:
        if (stem := volume_stem(file)) is not None:
            if _is_mask(file):
                masks.append(file)
            else:
                scans[str(file)] = Scan(file.with_name(stem or "_"), [str(file)])
            continue
        for path, header in find_instances([file]).instances:
            if header.sop_class_uid in CONTOUR_CLASSES:
                objects[header.sop_instance_uid] = path, header
            elif not why_ineligible(header):
                scans.setdefault(header.series_uid, _scan(path, header)).files.append(str(path))
    labelled = defaultdict(list)
    for path, header in objects.values():
        if labels := _labels(path, header):
            labelled[_referenced(path, scans)].append(labels)
    for path in _node_masks(masks):
        labelled[_nearest(path, root, scans)].append(Labels(path))
    return [Pair(scans[key], tuple(labels)) for key, labels in labelled.items()]


def load_pair(pair: Pair, *, partial: bool) -> LabelledScan:
    """Of a node that several files outline, the first outline counts."""
    series = _series(pair)
    grid = series.scan.grid
    array = np.zeros(grid.shape, np.uint16)
    nodes: list[LabelledNode] = []
    for labels in sorted(pair.labels, key=lambda each: (not each.human, not each.complete)):
        for mask, station in _outlines(labels, series):
            there = array[place_in(grid, mask.grid)]
            if there[mask.array].astype(bool).mean() < SAME_TISSUE:
                label = FIRST_NODE + len(nodes)
                there[mask.array & (there == 0)] = label
                size_mm = short_axis_of(mask)
                nodes.append(
                    LabelledNode(
                        label=label, short_axis_mm=size_mm, station=station, human=labels.human
                    )
                )
    stated = [labels.complete for labels in pair.labels if labels.complete is not None]
    return LabelledScan(
        ct=series.scan,
        labels=compact(Volume(array, grid)),
        nodes=tuple(nodes),
        has_anatomy=False,
        all_nodes_labelled=any(stated) if stated else not partial,
    )


def _scan(path: Path, header: Header) -> Scan:
    return Scan(
        path.parent,
        series_uid=header.series_uid,
        patient_id=header.patient_id,
        frame_of_reference_uid=header.frame_of_reference_uid,
        contrast=header.contrast_agent or None,  # the attribute is often absent with contrast too
    )


def _labels(path: Path, header: Header) -> Labels | None:
    """None for contours of other things, and for our own unreviewed results."""
    dataset = read_dataset(path)
    try:
        names = node_regions(dataset).values()
    except Refusal:
        return None
    segments = dataset.get("SegmentSequence", ())
    automatic = any(segment.get("SegmentAlgorithmType") == "AUTOMATIC" for segment in segments)
    if automatic and header.own_result:
        return None
    said = re.search(r"(partial|full)(?:ly|y)?[ _-]annotat", header.series_description.lower())
    found = (_STATION.search(name.upper()) for name in names)
    stations = (match and (match[1] or match[2]) for match in found)
    return Labels(
        path,
        complete=said[1] == "full" if said else None,
        human=not automatic,
        stations=tuple(station if station in STATIONS else None for station in stations),
    )


def _referenced(path: Path, scans: dict[str, Scan]) -> str:
    references = References.read(path)
    if references.series_uids:
        return _only(path, [uid for uid in references.series_uids if uid in scans])
    frames = references.frame_of_reference_uids
    return _only(path, [key for key, s in scans.items() if s.frame_of_reference_uid in frames])


def _words(text: str) -> list[str]:
    return re.findall(r"[a-z\d]+", text.lower())


def _is_mask(path: Path) -> bool:
    """By its own name if that says; or else by its folder's, as in labelsTr/."""
    words = _words(volume_stem(path) or "")
    if any(map(_LABEL_WORD.fullmatch, words)):
        return True
    if any(map(_IMAGE_WORD.fullmatch, words)):
        return False
    folder = _words(path.parent.name) or [""]
    return bool(_LABEL_WORD.fullmatch(folder[-1]) or (words and _NODE_WORD.fullmatch(words[-1])))


def _node_masks(masks: list[Path]) -> Iterator[Path]:
    """Beside a mask that is named for nodes, others of that case are of organs."""
    named = {path: any(map(_NODE_WORD.fullmatch, _words(path.name))) for path in masks}
    folders = {path.parent for path in masks if named[path]}
    return (path for path in masks if named[path] or path.parent not in folders)


def _key(name: str) -> list[str]:
    kinds = _LABEL_WORD, _NODE_WORD, _IMAGE_WORD
    return [word for word in _words(name) if not any(kind.fullmatch(word) for kind in kinds)]


def _nearest(mask: Path, root: Path, scans: dict[str, Scan]) -> str:
    """NIfTI has no references: go by UID, then name or patient ID, then the nearest folder."""
    text = f" {' '.join(_words(str(mask.relative_to(root))))} "
    key = _key(volume_stem(mask) or "")

    def mentions(name: str) -> bool:
        return bool(_words(name)) and f" {' '.join(_words(name))} " in text

    def closeness(scan: Scan) -> tuple[bool, bool, int]:
        same_name = (bool(key) and key == _key(scan.place.name)) or mentions(scan.patient_id)
        place = scan.place if scan.series_uid else scan.place.parent
        depth = len(Path(os.path.commonpath([mask.parent, place])).parts)
        return mentions(scan.series_uid), same_name, depth

    scores = {name: closeness(scan) for name, scan in scans.items()}
    best = max(scores.values(), default=None)
    return _only(mask, [name for name, score in scores.items() if score == best])


def _only(labels: Path, candidates: list[str]) -> str:
    if len(candidates) != 1:
        trouble = f"fit {len(candidates)} scans equally" if candidates else "belong to no scan here"
        raise Refusal(Code.BAD_TRAINING_SET, f"The labels in {labels} {trouble}.")
    return candidates[0]


def _series(pair: Pair) -> Series:
    files = list(map(Path, pair.scan.files))
    if not pair.scan.series_uid:
        return load_series(files[0])
    choice = choose(find_instances(files).instances)
    if not choice.stacks:
        raise Refusal.of(choice.skipped[0].reason)
    stacks = list(choice.stacks)
    for labels in pair.labels:
        if not volume_stem(labels.path):
            references = References.read(labels.path)
            stacks = [stack for stack in stacks if not references.mismatch(stack)] or stacks
    return load_series(max(stacks, key=lambda stack: stack.length_mm))


def _outlines(labels: Labels, series: Series) -> Iterator[tuple[Volume, str | None]]:
    contours = read_contours(labels.path, series)
    if contours.array.any():  # an empty file is a scan without nodes
        for mask in split_contours(contours, series.scan.grid):
            region = int(contours.nearest(mask.grid).array[mask.array].max())
            yield mask, labels.stations[region - 1] if labels.stations else None

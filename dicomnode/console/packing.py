"""What the packer's process does: open uploads, and write maps and training cases.

The node imports this module only to name its functions, so they import what they need.
"""

from dataclasses import dataclass
from pathlib import Path

from dicomnode.reading import Stack


@dataclass(frozen=True)
class Unpacked:
    files: tuple[Path, ...]  # of DICOM
    refused: tuple[tuple[str, str], ...]  # a file's name, and why


def unpack(files: list[Path], scratch: Path) -> Unpacked:
    from dicomnode.reading import find_inputs
    from pipeline.reasons import Code

    inputs = find_inputs([file.parent for file in files], scratch)
    refused = [
        (Path(each.name).name, each.reason.message)
        for each in inputs.skipped
        if each.reason.code is not Code.NO_IMAGES  # a disc's viewer and its notes
    ]
    if not inputs.instances:
        hint = "The node takes DICOM. Use `mediastinode analyze` for NIfTI and NRRD."
        refused += [(path.name, hint) for path in inputs.volumes]
    return Unpacked(tuple(instance.path for instance in inputs.instances), tuple(refused))


def write_nifti(stack: Stack, results: Path, out: Path) -> None:
    from dicomnode.reading import load_series
    from dicomnode.results import read_findings, write_maps

    write_maps(out, read_findings(results), load_series(stack))


def write_training_case(stack: Stack, results: Path, out: Path) -> None:
    """The reviewer has confirmed the nodes, but not the anatomy, which is therefore left out."""
    import numpy as np

    from dicomnode.reading import load_series
    from dicomnode.reading.labelled import write_case
    from dicomnode.results import read_findings
    from pipeline.anatomy.structures import FIRST_NODE, Structure
    from pipeline.learning.dataset import LabelledNode, LabelledScan
    from pipeline.measurement.masks import place_in

    scan, findings = load_series(stack).scan, read_findings(results)
    nodes = tuple(
        LabelledNode(
            label=label, short_axis_mm=node.short_axis_mm, station=node.station, human=True
        )
        for label, node in enumerate(findings.nodes, FIRST_NODE)
    )
    values = np.array(
        [0, *(node.label for node in nodes), *[Structure.MASS] * len(findings.masses)]
    )
    labels = np.zeros(scan.grid.shape, np.min_scalar_type(values.max()))
    near = scan.grid.crop(scan.grid.box_around(findings.maps.nodes.grid.corners_lps_mm))
    labels[place_in(scan.grid, near)] = values[findings.maps.nodes.nearest(near).array]
    labelled = LabelledScan(
        ct=scan,
        labels=scan.with_array(labels),
        nodes=nodes,
        has_anatomy=False,
        all_nodes_labelled=not findings.from_contours,
    )
    write_case(out, labelled, patient=stack.header.patient_id)

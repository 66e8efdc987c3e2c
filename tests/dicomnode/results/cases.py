"""A tiny scan with findings that are made by hand, so that no test here depends on a model."""

from dataclasses import replace
from datetime import date
from itertools import product

import numpy as np
import pydicom

from dicomnode.reading import read_series
from dicomnode.synthetic import ct_datasets
from pipeline.anatomy.structures import Structure
from pipeline.findings import (
    Assessment,
    Findings,
    Flag,
    FollowUp,
    Maps,
    Mass,
    Node,
    NotEvaluable,
    Novelty,
    Response,
)
from pipeline.measurement.recist import recist_class
from pipeline.options import MethodName, Side
from pipeline.reasons import Code, Reason
from pipeline.stations.table import STATIONS
from pipeline.volume import Grid, Volume

# A frame of this size does not fill whole bytes.
GRID = Grid((14, 75, 90), np.array([-60.0, -50.0, 100.0]), np.diag([4.0, 1.5, 1.5])[:, ::-1])
NODE_HU, FAT_HU = 120, -90
NAMES = ["4R", "7", "10L", "3A", None, "12-14R", "2R", "5", "11R", "8L", "1L", "6"]
# (slice, row, column) of each lesion's centre, in an order that scatters the first few.
CENTRES = np.random.default_rng(0).permutation(
    list(product((2, 6, 10), range(10, 70, 14), range(9, 85, 17)))
)


def lesion_map(count, grid=GRID):
    """Blocks of 3 slices and 13 columns: 11, 7 or 5 rows, with a corner cut off to show flips."""
    ids = np.zeros(grid.shape, np.uint16)
    for index, (z, y, x) in enumerate(CENTRES[:count]):
        half = (5, 3, 2)[index % 3]
        ids[z - 1 : z + 2, y - half : y + half + 1, x - 6 : x + 7] = index + 1
        ids[z - 1, y - half : y, x - 6 : x] = 0
    return Volume(ids, grid)


def make_scan(count, grid=GRID):
    return Volume(np.where(lesion_map(count).array, NODE_HU, FAT_HU).astype(np.int16), grid)


def make_findings(nodes, masses=0, grid=GRID, **changes):
    ids = lesion_map(nodes + masses, grid)
    stations = np.zeros(grid.shape, np.uint8)
    stations[:, 5:70, 5:45], stations[:, 5:70, 45:85] = STATIONS["4R"].value, STATIONS["7"].value
    anatomy = np.zeros(grid.shape, np.uint8)
    anatomy[:, :, :4], anatomy[:, 2:4, 40:50] = Structure.RIGHT_LUNG, Structure.AIRWAYS
    findings = Findings(
        method=MethodName.NETWORK,
        model_id="0123456789ab",
        min_short_axis_mm=5.0,
        nodes=tuple(_node(index, ids) for index in range(nodes)),
        masses=tuple(
            Mass(**_measures(index, ids), stations=("4R", "7", "10R", "11R", "12-14R"))
            for index in range(nodes, nodes + masses)
        ),
        timings_s={"anatomy": 1.5},
        maps=Maps(ids, Volume(anatomy, grid), Volume(stations, grid), make_scan(0, grid)),
    )
    return replace(findings, **changes)


def full_findings():
    """Three nodes and a mass, with everything that a result can hold."""
    findings = make_findings(3, 1)
    first, second, third = findings.nodes
    features = {"glcm_contrast": 1.25, "glcm_correlation": -0.5, "variogram_03": 80.5}
    nodes = (
        replace(first, is_target=True, prior_short_axis_mm=11.0, change_mm=5.5, runner_up="10R"),
        replace(second, new=Novelty.POSSIBLE, flags=(Flag.NECROTIC, Flag.CALCIFIED)),
        replace(third, prior_short_axis_mm=8.0, change_mm=-0.5, station_reviewed=True),
    )
    lost = NotEvaluable(
        tracking_uid="1.2.3", stations=("2L",), last_short_axis_mm=12.0, expected_lps_mm=(0, 1, 2)
    )
    return replace(
        findings,
        nodes=tuple(replace(n, features=features, malignancy_probability=0.625) for n in nodes),
        malignancy_model="logistic-3fa91c07b2de",
        tumor_side=Side.RIGHT,
        n_category="N2b",
        stations_not_assessed=("1R", "1L"),
        warnings=(Reason(Code.NO_CONTRAST, "Without contrast, hilar nodes may be missed."),),
        follow_up=FollowUp(prior_date=date(1999, 6, 1), not_evaluable=(lost,)),
        assessment=Assessment(
            is_baseline=False,
            baseline_date=date(1998, 12, 1),
            baseline_sum_mm=15.0,
            nadir_sum_mm=11.0,
            sum_mm=16.5,
            change_from_baseline_percent=10.0,
            change_from_nadir_percent=50.0,
            response=Response.PROGRESSION,
        ),
        reviewed=True,
    )


def make_series(folder, scan, edit=None, seed="results"):
    """Store a scan as DICOM and read it as the product does. `edit` alters the list of images."""
    images = ct_datasets(scan, seed=seed, patient_id=seed)
    if edit:
        images = edit(images) or images
    folder.mkdir(parents=True)
    for index, image in enumerate(images):
        image.save_as(folder / f"{index:03}.dcm", enforce_file_format=True)
    return read_series(sorted(folder.iterdir()))


def read_objects(folder, record, kind=None):
    return [pydicom.dcmread(folder / o.path) for o in record.objects if kind in (None, o.kind)]


def descendants(item, meaning):
    """All content items of an SR that have this name, at any depth."""
    found = []
    for child in item.get("ContentSequence", []):
        found += [child] * (child.ConceptNameCodeSequence[0].CodeMeaning == meaning)
        found += descendants(child, meaning)
    return found


def value_of(item, meaning):
    (found,) = descendants(item, meaning)
    if found.ValueType == "NUM":
        return float(found.MeasuredValueSequence[0].NumericValue)
    if found.ValueType == "CODE":
        return found.ConceptCodeSequence[0].CodeValue
    return found.get("TextValue") or found.get("UID") or found.PersonName


def _measures(index, ids):
    centre, half = CENTRES[index], (5.5, 3.5, 2.5)[index % 3]

    def ends(offset):
        return tuple(
            tuple(ids.grid.to_lps(centre + s * np.array(offset)).tolist()) for s in (-1, 1)
        )

    return {
        "id": index + 1,
        "short_axis_mm": 3 * half,
        "long_axis_mm": 19.5,
        "short_axis_lps_mm": ends((0, half, 0)),
        "long_axis_lps_mm": ends((0, 0, 6.5)),
        "volume_ml": round(float((ids.array == index + 1).sum()) * ids.grid.voxel_ml, 3),
        "centroid_lps_mm": tuple(ids.grid.to_lps(centre).tolist()),
        "mean_hu": NODE_HU - index / 2,
        "confidence": round(0.9 - index / 100, 2),
    }


def _node(index, ids):
    measures, station = _measures(index, ids), STATIONS.get(NAMES[index % len(NAMES)])
    return Node(
        **measures,
        station=station and station.name,
        side=station and station.side,
        zone=station and station.zone,
        recist=recist_class(measures["short_axis_mm"]),
        largest_in_station=index < len(NAMES),
    )

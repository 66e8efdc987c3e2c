import json
import subprocess
import sys
from dataclasses import asdict, replace
from unittest.mock import patch

import numpy as np
import pytest
import SimpleITK as sitk

import pipeline
from pipeline.anatomy.structures import FIRST_NODE
from pipeline.findings import Origin, Recist
from pipeline.measurement.features import FeatureStage
from pipeline.measurement.lesions import Outlined
from pipeline.model_cache import cached_method
from pipeline.options import MethodName, Options, Side
from pipeline.phantom import PhantomNode
from pipeline.reasons import Code, Refusal
from pipeline.scan import scan_warnings
from tests.pipeline.shapes import cube, ellipsoid
from tests.pipeline.visits import analyze_labelled, phantom_findings, phantom_visit


def test_the_phantoms_nodes_are_stationed_measured_and_numbered_in_reading_order():
    findings = phantom_findings()
    assert [(node.id, node.station, node.recist) for node in findings.nodes] == [
        (1, "4R", Recist.TARGET),
        (2, "5", Recist.NON_TARGET),
        (3, "7", Recist.NON_TARGET),
    ]
    assert [node.short_axis_mm for node in findings.nodes] == pytest.approx([17, 12, 14], abs=0.6)
    assert all(node.largest_in_station and node.features is None for node in findings.nodes)
    assert (findings.n_category, findings.follow_up, findings.assessment) == (None, None, None)
    assert np.unique(findings.maps.nodes.array).tolist() == [0, 1, 2, 3]
    assert json.dumps(asdict(replace(findings, maps=None)), allow_nan=False)


def test_options_set_the_limits_the_n_category_and_the_features():
    options = Options(
        min_short_axis_mm=13, min_confidence=0.2, tumor_side=Side.RIGHT, features=True
    )
    stages = []
    findings = analyze_labelled(
        phantom_visit(), options, confidences={FIRST_NODE: 0.3}, progress=stages.append
    )
    assert [node.station for node in findings.nodes] == ["4R", "7"]
    assert findings.n_category == "N2b"
    assert all(node.features for node in findings.nodes)
    assert stages == list(findings.timings_s)


def test_no_operating_point_makes_bulky_disease_vanish():
    bulky = PhantomNode(station="4R", short_axis_mm=26, centre_lps_mm=(-9, -24, 18))
    usual = analyze_labelled(phantom_visit((bulky,)))
    strict = analyze_labelled(phantom_visit((bulky,)), Options(min_confidence=0.99))
    assert (len(usual.nodes), len(usual.masses)) == (1, 0)
    assert (len(strict.nodes), len(strict.masses)) == (0, 1)
    assert "4R" in strict.masses[0].stations


def test_given_contours_are_all_kept_whatever_their_size_or_place():
    visit = phantom_visit()
    labels = visit.labels.array * (visit.labels.array == FIRST_NODE)
    labels[40, 60:63, 30:33] = 7
    findings = analyze_labelled(visit, contours=visit.labels.with_array(labels))
    assert findings.from_contours
    assert [(node.station, node.origin) for node in findings.nodes] == [
        ("4R", Origin.CONTOUR),
        (None, Origin.CONTOUR),
    ]


def test_a_malignancy_model_scores_nodes_without_reporting_their_features():
    class Model:
        def probability(self, features):
            return min(features["short_axis_mm"] / 100, len(features) / 10)

    visit, node = phantom_visit(), phantom_findings().nodes[0]
    scored = FeatureStage(False, Model()).describe(
        visit.ct, Outlined(node, visit.nodes()[FIRST_NODE])
    )
    assert scored.features is None
    assert scored.malignancy_probability == pytest.approx(node.short_axis_mm / 100)


def image_of(spacing_mm=(1, 1, 1), value=0.0):
    image = sitk.Image([20, 20, 20], sitk.sitkFloat32)
    image.SetSpacing(spacing_mm)
    image[3, 3, 3] = value
    return image


@pytest.mark.parametrize(
    ("image", "code"),
    [
        (sitk.Image([64, 64], sitk.sitkInt16), Code.TOO_FEW_SLICES),
        (sitk.Image([64, 64, 1], sitk.sitkInt16), Code.TOO_FEW_SLICES),
        (sitk.Image([20, 20, 20, 4], sitk.sitkInt16), Code.NOT_CT),
        (sitk.Image([20, 20, 20], sitk.sitkVectorUInt8, 3), Code.NOT_CT),
        (image_of(value=float("nan")), Code.NOT_HOUNSFIELD),
        (image_of((0.0007, 0.0007, 0.002)), Code.INCONSISTENT_GEOMETRY),
        (image_of((0.7, 0.7, 25)), Code.INCONSISTENT_GEOMETRY),
        (image_of((0.7, 5, 0.7)), Code.NOT_AXIAL),
        (image_of(), Code.NOT_CHEST),
    ],
    ids=lambda value: value if isinstance(value, Code) else "",
)
def test_an_image_that_is_no_chest_ct_is_refused(image, code):
    with pytest.raises(Refusal) as refusal:
        pipeline.analyze(image)
    assert refusal.value.reason.code is code


@pytest.mark.parametrize(
    ("slice_mm", "has_contrast", "codes"),
    [(5, True, []), (7.5, True, [Code.THICK_SLICES]), (1, False, [Code.NO_CONTRAST])],
)
def test_thick_slices_and_no_contrast_are_warned_of(slice_mm, has_contrast, codes):
    warnings = scan_warnings(ellipsoid(cube(8, (slice_mm, 1, 1)), 5), has_contrast=has_contrast)
    assert [warning.code for warning in warnings] == codes


def test_models_are_loaded_once_and_again_when_their_files_change(tmp_path):
    with pytest.raises(Refusal, match="bad_model"):
        cached_method(MethodName.NETWORK, tmp_path)
    (tmp_path / "network").mkdir()
    with patch("pipeline.model_cache.load_method") as load:
        (tmp_path / "network/weights").write_text("old")
        ids = [cached_method(MethodName.NETWORK, tmp_path)[1] for _ in range(2)]
        (tmp_path / "network/weights").write_text("newer")
        ids.append(cached_method(MethodName.NETWORK, tmp_path)[1])
    assert load.call_count == 2
    assert ids[0] == ids[1] != ids[2]


def test_the_options_import_no_heavy_library():
    code = "import sys, pipeline.options; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0

from dataclasses import replace

import pytest

from dicomnode.results import impression
from dicomnode.results.wording import title
from pipeline.findings import Assessment, Response
from pipeline.reasons import Code, Reason
from pipeline.stations.table import STATIONS
from tests.dicomnode.results.cases import NAMES, full_findings, make_findings


def said(findings):
    return "\n".join(impression(findings))


def test_ten_and_fifteen_millimetres_are_kept_apart():
    assert impression(make_findings(3)) == [
        "1 enlarged lymph node, short axis 15 mm or more: station 4R (16.5 mm).",
        "1 enlarged lymph node, short axis 10 to under 15 mm: station 7 (10.5 mm).",
        "1 lymph node, not enlarged (under 10 mm): station 10L (7.5 mm).",
        "Automatic result (research, unverified).",
    ]


def test_none_detected_names_the_size_limit_and_what_was_not_searched():
    first, second, _ = impression(make_findings(0, stations_not_assessed=("1R", "9L")))
    assert first.endswith("nodes of 5 mm or more in short axis: none detected.")
    assert second == "Not assessed (not searched, or only in part): stations 1R, 9L."


def test_small_nodes_alone_are_no_enlarged_nodes():
    findings = make_findings(3)
    text = said(replace(findings, nodes=findings.nodes[2:]))
    assert "of 10 mm or more in short axis: none detected" in text
    assert "not enlarged" in text


def test_a_raised_size_limit_never_hides_behind_none_detected():
    assert "of 12 mm or more" in said(make_findings(0, min_short_axis_mm=12.0))
    assert "under 12 mm are not reported" in said(make_findings(1, min_short_axis_mm=12.0))


def test_a_mass_comes_before_any_negative_sentence():
    first, second, _ = impression(make_findings(0, 1))
    assert first.startswith("Mass or conglomerate, 19.5 x 16.5 mm, involving stations 4R, 7,")
    assert second.startswith("Other mediastinal")


def test_given_contours_are_no_search():
    findings = make_findings(3, from_contours=True)
    text = said(replace(findings, nodes=findings.nodes[2:]))
    assert "none among the given contours" in text and "no station was searched" in text
    assert "detected" not in text


@pytest.mark.parametrize(
    ("code", "phrase"),
    [
        (Code.UNCERTAIN_ANATOMY, "Limited by uncertain anatomy."),
        (Code.THICK_SLICES, "Limited by thick slices."),
        (Code.PRIOR_NOT_USED, "nothing was compared"),
    ],
)
def test_warnings_that_weaken_the_result_are_pasted_with_it(code, phrase):
    assert phrase in said(make_findings(0, warnings=(Reason(code, "..."),)))


def test_sixty_nodes_take_three_sentences_that_name_every_station():
    sentences = impression(make_findings(60))
    assert len(sentences) == 4
    assert all(
        f"{name or 'outside the IASLC map'} (5 nodes" in " ".join(sentences) for name in NAMES
    )


def test_follow_up_tells_changes_new_nodes_lost_nodes_and_response():
    text = said(full_findings())
    assert "prior of 1999-06-01, larger: station 4R (11.0 to 16.5 mm); 1 unchanged" in text
    assert "Possibly new: station 7 (10.5 mm)." in text
    assert "Not evaluable, as not found again: station 2L (last 12.0 mm)." in text
    assert "progressive disease; sum of targets 16.5 mm, baseline 15.0 mm (+10.0%)" in text
    assert "by size alone, for a right lung tumour (TNM 9): N2b." in text


def test_a_baseline_has_no_response_and_a_lost_target_no_sum():
    baseline = Assessment(is_baseline=True, baseline_sum_mm=30, nadir_sum_mm=30, sum_mm=30)
    lost = replace(baseline, is_baseline=False, sum_mm=None, response=Response.NOT_EVALUABLE)
    assert "response" not in said(make_findings(1, assessment=baseline))
    assert "alone: not evaluable; baseline 30.0 mm, nadir" in said(
        make_findings(1, assessment=lost)
    )


@pytest.mark.parametrize("count", [0, 3, len(STATIONS)])
def test_a_title_fits_a_dicom_label(count):
    mass = replace(make_findings(0, 1).masses[0], id=1000, stations=tuple(STATIONS)[::-1][:count])
    assert len(title(mass)) <= 64

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from dicomnode.results.colour_map import BUDGET_BYTES, LEAST_SLICES, PAGE_BYTES, choose_slices
from dicomnode.results.lettering import drawable, text_width, wrap
from dicomnode.results.palette import CAUTION, TEXT
from dicomnode.results.slices import SHORT_AXIS_COLOUR, SliceView
from dicomnode.results.summary import PAGE_HEIGHT, draw_summary
from pipeline.findings import Maps
from pipeline.stations.table import STATIONS
from pipeline.volume import Grid, Volume
from tests.dicomnode.results.cases import CENTRES, GRID, make_findings, make_scan

OBLONG = replace(GRID, steps_lps_mm=np.diag([4.0, 1.5, 1.1])[:, ::-1])
Z = int(CENTRES[0][0])
FINDINGS = make_findings(1, grid=OBLONG)
VIEW = SliceView.around(make_scan(1, OBLONG), FINDINGS.maps, (400, 300))


def extent(mask):
    """Left, top, right and bottom."""
    return np.array(Image.fromarray(mask).getbbox())


def painted(layer, colour):
    pixels = np.asarray(layer).astype(int)
    return (np.abs(pixels[..., :3] - colour).max(2) < 40) & (pixels[..., 3] > 128)


@given(st.integers(0, 13), st.floats(0, 400), st.floats(0, 300))
@settings(derandomize=True, max_examples=25, deadline=None)
def test_a_click_and_its_point_in_the_patient_agree(z, x, y):
    assert VIEW.to_pixel(VIEW.to_lps(z, (x, y))) == pytest.approx((z, x, y), abs=1e-6)


def test_the_patients_right_is_on_the_left_and_the_front_on_top():
    (x0, y0, _), (x1, y1, _) = VIEW.to_lps(0, (0, 0)), VIEW.to_lps(0, (100, 100))
    assert x1 - x0 == pytest.approx(y1 - y0) and x1 > x0


def test_ct_outline_and_caliper_meet_at_the_nodes_edge():
    node = extent(np.asarray(VIEW.ct(Z)) > 112)
    outline = painted(VIEW.outlines(Z, FINDINGS.lesions), CAUTION)
    outline[:, : node[0] - 2] = outline[:, node[2] + 2 :] = False  # the tag is beside it
    np.testing.assert_allclose(extent(outline), node, atol=1)
    caliper = painted(VIEW.calipers(Z, FINDINGS.lesions), SHORT_AXIS_COLOUR)
    np.testing.assert_allclose(extent(caliper)[1::2], node[1::2], atol=1)
    assert VIEW.calipers(Z + 1, FINDINGS.lesions).getbbox() is None


def test_a_node_that_is_not_enlarged_is_not_drawn_as_one():
    small = replace(make_findings(3).nodes[2], id=1)
    layer = VIEW.outlines(Z, [small])
    assert painted(layer, TEXT).any() and not painted(layer, CAUTION).any()


def test_stations_have_their_colours_and_leave_nodes_grey():
    layer = VIEW.stations(Z)
    for name, column in (("4R", 35), ("7", 75)):
        _, x, y = VIEW.to_pixel(OBLONG.to_lps([Z, 60, column]))
        *colour, opacity = layer.getpixel((x, y))
        assert tuple(colour) == STATIONS[name].rgb and 0 < opacity < 128
    assert layer.getpixel(VIEW.to_pixel(FINDINGS.nodes[0].centroid_lps_mm)[1:])[3] == 0


def test_slices_thin_out_to_keep_the_budget_but_never_vanish():
    grid = Grid((300, 4, 4), np.zeros(3), np.eye(3)[::-1])
    volume = Volume(np.full(grid.shape, STATIONS["7"].value, np.uint8), grid)
    view = SliceView.around(volume, Maps(volume, volume, volume))
    usual = choose_slices(view, 10_000_000)
    assert BUDGET_BYTES - 13_000_000 < len(usual) * PAGE_BYTES <= BUDGET_BYTES - 10_000_000
    assert usual[0] > 290 and usual[-1] < 10
    assert len(choose_slices(view, 2 * BUDGET_BYTES)) == LEAST_SLICES


def test_a_long_table_flows_over_pages_and_loses_no_row(written):
    case = written("many")
    summary = draw_summary(
        case.record, SliceView.around(case.series.scan, case.record.findings.maps)
    )
    assert len(summary.pages) > 1 and max(page.height for page in summary.pages) <= PAGE_HEIGHT

    def swatch_pixels(page):
        return (np.asarray(page)[:, :120] == STATIONS["4R"].rgb).all(2).sum()

    assert sum(map(swatch_pixels, summary.pages)) == swatch_pixels(summary.whole) > 0


def test_letters_that_the_font_lacks_are_folded():
    assert drawable("Núñez\n山 5°") == "Nunez ? 5°"


def test_a_length_stays_with_its_station_and_unit():
    lines = wrap("up to 4R (12.0 mm), 7 (9.0 mm).", 14, text_width("up to 4R (12.0", 14))
    assert lines == ["up to", "4R (12.0 mm),", "7 (9.0 mm)."]

"""Splitting, checking and choosing, from headers alone."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dicomnode.reading import choose, find_stacks, is_poor, stack, why_unusable
from pipeline.reasons import Code
from tests.dicomnode.sent import edit, enhanced, instances, series, small_scan, unevenly

WHOLE = instances(series(small_scan(20)))
CORONAL = [1, 0, 0, 0, 0, -1]


def verdict(images):
    (found,) = find_stacks(instances(images))
    reason = why_unusable(found)
    return reason and reason.code


def chosen(*image_lists):
    choice = choose(instances(image for images in image_lists for image in images))
    numbers = [each.header.series_number for each in choice.stacks]
    return numbers, [each.reason.code for each in choice.skipped]


def under_one_uid(*image_lists):
    return edit([image for images in image_lists for image in images], SeriesInstanceUID="1.2")


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.permutations(WHOLE), st.lists(st.sampled_from(WHOLE)))
def test_order_and_resends_change_nothing(shuffled, resent):
    (found,) = find_stacks(shuffled + resent)
    assert [image.header for image in found.slices] == [header for _, header in WHOLE]
    assert not found.repeats


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.sets(st.integers(1, 18), min_size=1, max_size=3))
def test_any_few_missing_inner_slices_are_a_gap(missing):
    (found,) = find_stacks(each for index, each in enumerate(WHOLE) if index not in missing)
    assert why_unusable(found).code is Code.SLICE_GAP


def test_a_change_of_spacing_is_no_gap_but_a_slice_lost_from_it_is():
    images = unevenly(series(small_scan(30)))
    assert verdict(images) is None
    assert verdict(images[:5] + images[6:]) is Code.SLICE_GAP


def test_thin_slices_far_apart_are_refused():
    assert verdict(series(small_scan(step_mm=10))) is None
    assert verdict(series(small_scan(step_mm=10), SliceThickness=1)) is Code.SLICE_GAP


def test_a_slice_out_of_line_is_refused():
    images = series()
    images[5].ImagePositionPatient[0] += 4
    assert verdict(images) is Code.INCONSISTENT_GEOMETRY


def test_size_limits(monkeypatch):
    assert verdict(series()[:9]) is Code.TOO_FEW_SLICES
    monkeypatch.setattr(stack, "MAX_VOXELS", 1000)
    assert verdict(series()) is Code.TOO_LARGE


def test_a_localizer_and_a_reformat_inside_a_series_are_left_out():
    scout = series(seed="scout", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])[:1]
    coronal = series(seed="coronal", ImageOrientationPatient=CORONAL)
    choice = choose(instances(under_one_uid(scout, series(), coronal)))
    assert [(each.name, len(each.slices)) for each in choice.stacks] == [("1.2", 12)]
    assert {each.reason.code for each in choice.skipped} == {Code.LOCALIZER, Code.NOT_AXIAL}


@pytest.mark.parametrize("pack", [list, enhanced])
def test_three_phases_under_one_uid_are_three_volumes(pack):
    phases = [series(seed=str(number), AcquisitionNumber=number) for number in (1, 2, 3)]
    stacks = choose(instances(pack(under_one_uid(*phases)))).stacks
    assert [(s.name, len(s.slices)) for s in stacks] == [(f"1.2_a{n}", 12) for n in (1, 2, 3)]


def test_phases_without_acquisition_numbers_are_parted_by_their_numbering():
    first, second = series(seed="1"), series(small_scan(15), seed="2")
    for image in second:
        image.InstanceNumber += len(first)
    stacks = find_stacks(instances(edit(under_one_uid(first, second), AcquisitionNumber=None)))
    assert [{s.header.sop_instance_uid for s in each.slices} for each in stacks] == [
        {image.SOPInstanceUID for image in images} for images in (first, second)
    ]


@pytest.mark.parametrize("block", [1, 4])
def test_step_and_shoot_blocks_are_one_volume(block):
    images = series(small_scan(24))
    for index, image in enumerate(images):
        image.AcquisitionNumber = 100 - index // block
    assert verdict(images) is None
    assert verdict(images[:8] + images[12:]) is Code.SLICE_GAP


@pytest.mark.parametrize(
    ("soft", "sharp"),
    [("B30f", "B70f"), ("Br40d", "Bl57d"), ("STANDARD", "LUNG"), ("FC08", "FC52"), ("B", "YB")],
)
def test_a_soft_kernel_beats_a_sharp_one_even_when_thicker(soft, sharp):
    good = series(small_scan(step_mm=5), seed="1", SeriesNumber=1, ConvolutionKernel=soft)
    poor = series(small_scan(23), seed="2", SeriesNumber=2, ConvolutionKernel=sharp)
    assert chosen(poor, good) == ([1], [Code.BETTER_SERIES])
    assert [is_poor(find_stacks(instances(images))[0]) for images in (good, poor)] == [False, True]


def test_of_soft_series_the_nearest_to_1_to_3_mm_is_best():
    scans = small_scan(111, step_mm=0.5), small_scan(23), small_scan(12, step_mm=5)
    all_three = [series(scan, seed=str(n), SeriesNumber=n) for n, scan in enumerate(scans)]
    assert chosen(*all_three) == ([1], [Code.BETTER_SERIES] * 2)


@pytest.mark.parametrize(
    "other",
    [
        series(AcquisitionNumber=2),
        series(AcquisitionTime="120110"),
        series(StudyInstanceUID="1.2.3"),
        series(small_scan(step_mm=1)),
        series(PixelSpacing=[0.3, 0.3]),
    ],
    ids=["acquisition", "contrast phase", "study", "shorter", "narrower"],
)
def test_a_sharp_series_is_kept_when_nothing_else_shows_the_same(other):
    sharp = series(seed="sharp", SeriesNumber=1, ConvolutionKernel="LUNG")
    assert sorted(chosen(sharp, other)[0]) == [1, 2]


def test_a_series_with_a_gap_displaces_none():
    sharp, soft = series(seed="sharp", SeriesNumber=1, ConvolutionKernel="LUNG"), series()
    assert chosen(sharp, soft[:4] + soft[5:]) == ([1], [Code.SLICE_GAP])

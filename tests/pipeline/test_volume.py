from itertools import permutations

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.volume import Grid, Volume


def stored_image(order, signs, tilt):
    image = sitk.GetImageFromArray(np.arange(60, dtype=np.int16).reshape(3, 4, 5))
    direction = np.eye(3)[:, order] * signs
    direction[1, order.index(2)] += tilt
    image.SetDirection((direction / np.linalg.norm(direction, axis=0)).ravel().tolist())
    image.SetSpacing((0.7, 0.9, 2.5))
    image.SetOrigin((-10, 20, 300))
    return image


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.sampled_from([list(order) for order in permutations(range(3))]),
    st.tuples(*[st.sampled_from([-1, 1])] * 3),
    st.floats(-0.4, 0.4),
)
def test_every_voxel_keeps_its_place_in_the_patient_however_it_was_stored(order, signs, tilt):
    image = stored_image(order, signs, tilt)
    volume = Volume.from_image(image)
    assert (np.fliplr(volume.grid.steps_lps_mm).diagonal() > 0).all()
    for stored in (image, volume.to_image()):
        for index in [(0, 0, 0), (1, 2, 1), volume.array.shape - np.ones(3, int)]:
            point = volume.grid.to_lps(index).tolist()
            assert stored[stored.TransformPhysicalPointToIndex(point)] == volume.array[tuple(index)]


def test_a_crop_goes_back_onto_its_grid_exactly():
    volume = Volume.from_image(stored_image([0, 1, 2], (1, -1, 1), 0.2))
    box = np.s_[1:3, 1:3, 2:5]
    expected = np.zeros_like(volume.array)
    expected[box] = volume.array[box]
    assert np.array_equal(volume.crop(box).nearest(volume.grid).array, expected)


def test_a_coarser_grid_averages_rather_than_picks():
    grid = Grid.covering([0, 0, 0], [23, 23, 23], 1)
    stripes = Volume(np.indices(grid.shape)[0] % 3 == 0, grid)
    coarse = stripes.linear(Grid.covering([3, 3, 3], [18, 18, 18], 3))
    assert coarse.array == pytest.approx(1 / 3)


def test_a_grid_that_misses_the_volume_is_filled():
    volume = Volume(np.ones((2, 2, 2), np.int16), Grid.covering([0, 0, 0], [1, 1, 1], 1))
    elsewhere = Grid.covering([50, 50, 50], [52, 52, 52], 1)
    assert (volume.linear(elsewhere, fill=-1024).array == -1024).all()


def test_an_array_must_fit_its_grid():
    with pytest.raises(ValueError, match=r"\(1, 2, 2\)"):
        Volume(np.ones((1, 2, 2)), Grid.covering([0, 0, 0], [1, 1, 1], 1))

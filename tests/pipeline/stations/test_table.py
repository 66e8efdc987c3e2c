import subprocess
import sys
from itertools import combinations
from math import dist

from pydicom.sr.codedict import codes

from pipeline.stations.table import BY_VALUE, STATIONS


def test_the_values_of_stored_maps_never_change():
    names = "1R 1L 2R 2L 3A 3P 4R 4L 5 6 7 8R 8L 9R 9L 10R 10L 11R 11L 12R 12L 13R 13L 14R 14L"
    expected = dict(enumerate([*names.split(), "12-14R", "12-14L"], start=1))
    assert {value: station.name for value, station in BY_VALUE.items()} == expected


def test_every_code_is_a_lymph_node_of_the_standard():
    known = {code.value for code in codes.cid7600.concepts.values()}
    assert {station.sct_code for station in STATIONS.values()} - known == {None}


def test_no_two_colours_are_alike():
    assert min(dist(a.rgb, b.rgb) for a, b in combinations(STATIONS.values(), 2)) > 35


def test_the_table_loads_without_numpy():
    script = "import sys, pipeline.stations.table; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)

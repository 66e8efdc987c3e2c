import pytest

from pipeline.anatomy.chest import find_chest
from pipeline.anatomy.structures import FIRST_NODE, Structure
from pipeline.learning.dataset import LabelledNode, LabelledScan
from pipeline.learning.network.prepared import prepare
from pipeline.phantom import make_phantom


@pytest.fixture(scope="session")
def phantom_scan():
    """The phantom as a labelled scan whose last node is unsure, and its chest."""
    phantom = make_phantom()
    labels = phantom.labels.array
    traced = phantom.labels.with_array(
        labels * ((labels < Structure.MASS) | (labels >= FIRST_NODE))
    )
    nodes = tuple(
        LabelledNode(label=FIRST_NODE + i, short_axis_mm=node.short_axis_mm, sure=i < 2)
        for i, node in enumerate(phantom.nodes)
    )
    return LabelledScan(ct=phantom.ct, labels=traced, nodes=nodes), find_chest(phantom.ct)


@pytest.fixture(scope="session")
def prepared_folder(phantom_scan, tmp_path_factory):
    folder = tmp_path_factory.mktemp("prepared")
    prepare(*phantom_scan).save(folder)
    return folder

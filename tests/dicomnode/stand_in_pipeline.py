"""Hand-made findings in place of the pipeline, to test all that surrounds it."""

from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest

from dicomnode.synthetic import ct_datasets
from tests.dicomnode.results.cases import make_findings, make_scan
from tests.dicomnode.sent import edit, save


@pytest.fixture
def analysis(monkeypatch):
    """Records its calls, and finds one node unless it is given a `side_effect`."""
    analyze = Mock(return_value=make_findings(1))
    monkeypatch.setattr("pipeline.analyze", analyze)
    monkeypatch.setattr("dicomnode.results.write.choose_slices", lambda *_: [])  # for speed
    monkeypatch.setattr("dicomnode.cli.analysis_run.warm_up", Mock())
    monkeypatch.setattr(
        "dicomnode.cli.analysis_run.make_executor", lambda **_: ThreadPoolExecutor(1)
    )
    return analyze


def write_ct(folder, *, date="20000101", seed="ct", **attributes):
    images = edit(ct_datasets(make_scan(1), seed=seed, study_date=date), **attributes)
    save(images, folder)
    return images

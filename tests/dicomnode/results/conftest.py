"""Results that are written once and read by many tests."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest

from dicomnode.reading import Series
from dicomnode.results import Record, write_results
from tests.dicomnode.results.cases import full_findings, make_findings, make_scan, make_series


@dataclass(frozen=True)
class Written:
    source: Path
    series: Series
    folder: Path
    record: Record


@pytest.fixture(scope="session")
def written(tmp_path_factory):
    """`written(name)` for "zero", "one", "many", or "full", which is a reviewer's revision."""

    @cache
    def write(name):
        root = tmp_path_factory.mktemp(name)
        counts = {"zero": (0, 0), "one": (1, 0), "many": (60, 2), "full": (3, 1)}[name]
        series = make_series(root / "ct", make_scan(sum(counts)), seed=name)
        record = write_results(root / "out", make_findings(*counts), series)
        if name == "full":
            revision = record.next_revision("Ana Núñez")
            record = write_results(root / "out", full_findings(), series, revision=revision)
        return Written(root / "ct", series, root / "out", record)

    return write

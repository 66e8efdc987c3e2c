"""Real scans and outside programs, which tests skip without."""

import os
import shutil
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    """The folder with `scans/NAME/ct`, `labels/NAME` and `scans.tsv`."""
    folder = os.environ.get("REAL_SCANS")
    if not folder:
        pytest.skip("set REAL_SCANS to the folder of real chest CT")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def program():
    """Find an outside program, passing over pynetdicom's own `storescu` and `storescp`."""

    def find(name):
        path = shutil.which(
            name, path=f"/usr/bin:/usr/sbin:/usr/local/bin:{Path(sys.executable).parent}"
        )
        if not path or (
            name in {"storescu", "storescp", "echoscu"} and path.startswith(sys.prefix)
        ):
            pytest.skip(f"{name} is not installed")
        return path

    return find


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """With NO_SKIPS set, as in CI, a test that lacks its scans or programs fails."""
    report = yield
    if report.skipped and os.environ.get("NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"skipped although NO_SKIPS is set: {report.longrepr}"
    return report

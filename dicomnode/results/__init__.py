"""Findings into SEG, SR, colour map, JSON and tables, and back from a folder.

Names are imported on first use: the service needs `Kind` at once, but not highdicom or ITK.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from dicomnode.results.objects import MANUFACTURER, Kind, ResultObject, Revision

if TYPE_CHECKING:
    from dicomnode.results.nifti import write_maps
    from dicomnode.results.record import Record, Source, read_findings, read_record
    from dicomnode.results.tables import Table, lesion_table, write_csv
    from dicomnode.results.wording import NOTICE, impression
    from dicomnode.results.write import write_not_analysed, write_results

__all__ = [
    "MANUFACTURER",
    "NOTICE",
    "Kind",
    "Record",
    "ResultObject",
    "Revision",
    "Source",
    "Table",
    "impression",
    "lesion_table",
    "read_findings",
    "read_record",
    "write_csv",
    "write_maps",
    "write_not_analysed",
    "write_results",
]


def __getattr__(name: str) -> object:
    if name in __all__:
        for lightest_first in ("wording", "record", "tables", "nifti", "write"):
            if name in vars(module := import_module(f"{__name__}.{lightest_first}")):
                return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

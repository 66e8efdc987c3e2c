from .nifti import write_maps
from .objects import MANUFACTURER, Kind, ResultObject, Revision
from .record import Record, Source, read_findings, read_record
from .tables import Table, lesion_table, write_csv
from .wording import NOTICE, impression
from .write import write_not_analysed, write_results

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

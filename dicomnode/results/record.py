"""findings.json: the lasting record of one result, from which all else can be made again."""

import json
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import ClassVar
from zipfile import BadZipFile
from zlib import error as ZlibError

from dicomnode import __version__
from dicomnode.results.map_store import load_maps
from dicomnode.results.objects import FINDINGS_FILE, ResultObject, Revision
from dicomnode.results.wording import NOTICE, impression
from pipeline.findings import Findings
from pipeline.reasons import Code, Refusal

SCHEMA = 1
# Left out rather than null: without a site's model, no result may speak of malignancy.
_ONLY_WHEN_SET = {"features", "malignancy_probability", "malignancy_model"}


@dataclass(frozen=True, kw_only=True)
class Source:
    """The analysed series. All is None for NIfTI and NRRD."""

    series_instance_uid: str | None = None
    series_number: int | None = None
    series_description: str | None = None
    study_instance_uid: str | None = None
    study_date: str | None = None  # ISO 8601
    accession_number: str | None = None
    patient_id: str | None = None
    issuer_of_patient_id: str | None = None

    def image_name(self, image_number: int) -> str:
        if self.series_number is None:
            return f"Image {image_number}"
        return f"Series {self.series_number}, image {image_number}"


@dataclass(frozen=True, kw_only=True)
class Record:
    findings: Findings
    source: Source
    revision: Revision
    created: datetime
    image_numbers: dict[int, int]  # by lesion id: the image with its calipers, as viewers count
    objects: tuple[ResultObject, ...] = ()  # in sending order

    __pydantic_config__: ClassVar = {"arbitrary_types_allowed": True}  # the maps' arrays

    def next_revision(self, reviewer: str | None = None) -> Revision:
        return Revision(self.revision.number + 1, self.objects, reviewer)


def plain_findings(findings: Findings) -> dict:
    """All but the maps, as dictionaries and lists."""
    plain = asdict(
        replace(findings, maps=None),  # type: ignore[arg-type]
        dict_factory=lambda pairs: {
            key: value for key, value in pairs if value is not None or key not in _ONLY_WHEN_SET
        },
    )
    del plain["maps"]
    return plain


def write_record(folder: Path, record: Record) -> None:
    """Written whole or not at all: a folder that has this file is complete."""
    findings = plain_findings(record.findings)
    for lesion in (*findings["nodes"], *findings["masses"]):
        lesion["image_number"] = record.image_numbers[lesion["id"]]
    document = {
        "schema": SCHEMA,
        "notice": NOTICE,
        "software_version": __version__,
        "created": record.created.isoformat(),
        **asdict(record.source),
        "revision": record.revision.number,
        "reviewer": record.revision.reviewer,
        "impression": impression(record.findings),
        **findings,
        "objects": [asdict(item) for item in record.objects],
        "predecessors": [asdict(item) for item in record.revision.predecessors],
    }
    partial = folder / f"{FINDINGS_FILE}.partial"
    partial.write_text(json.dumps(document, indent=2, default=str, allow_nan=False) + "\n")
    partial.replace(folder / FINDINGS_FILE)


def read_record(folder: Path) -> Record:
    from pydantic import TypeAdapter  # writing, which every analysis does, has no need of it

    try:
        document = json.loads((folder / FINDINGS_FILE).read_bytes())
        if document["schema"] > SCHEMA:
            raise ValueError(f"schema {document['schema']} needs a later version of Mediastinode")
        lesions = document["nodes"] + document["masses"]
        return TypeAdapter(Record).validate_python(
            {
                "findings": {**document, "maps": load_maps(folder)},
                "source": document,
                "revision": {**document, "number": document["revision"]},
                "created": document["created"],
                "image_numbers": {lesion["id"]: lesion["image_number"] for lesion in lesions},
                "objects": document["objects"],
            }
        )
    except OSError as error:
        cause = f"{Path(error.filename or folder).name}: {error.strerror}"
    except (KeyError, TypeError, ValueError, EOFError, BadZipFile, ZlibError) as error:
        # Only the first line: pydantic's later ones quote the values, patient ID and all.
        cause = f"{type(error).__name__}: {str(error).splitlines()[0]}"
    raise Refusal(Code.UNREADABLE, f"The folder holds no readable result ({cause}).")


def read_findings(folder: Path) -> Findings:
    return read_record(folder).findings

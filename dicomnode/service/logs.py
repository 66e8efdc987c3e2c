"""Structured logs that hold no patient identifiers: a series is named by its ledger id alone."""

import json
import logging
import sys
import traceback
from datetime import UTC, datetime
from pathlib import Path

_LOGGER = logging.getLogger("mediastinode")
_LOGGER.addHandler(logging.NullHandler())

Value = str | int | float | bool | None


def log(event: str, level: int = logging.INFO, /, **fields: Value) -> None:
    _LOGGER.log(level, event, extra={"fields": fields})


def log_fault(event: str, error: BaseException, /, **fields: Value) -> None:
    """Log an error's type and place. Its text is left out: it may quote a DICOM value."""
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    place = " > ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
    cause = getattr(error, "strerror", None) or getattr(error, "sqlite_errorname", None)
    log(event, logging.ERROR, error=type(error).__name__, cause=cause, place=place, **fields)


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        if record.name == _LOGGER.name:
            event, fields = record.getMessage(), getattr(record, "fields", {})
        else:  # pydicom and pynetdicom quote the values that they dislike
            event = "library_message"
            fields = {"logger": record.name, "place": f"{record.filename}:{record.lineno}"}
        fields = {key: value for key, value in fields.items() if value is not None}
        level = record.levelname.lower()
        if self._as_json:
            return json.dumps({"time": time, "level": level, "event": event, **fields})
        pairs = " ".join(f"{key}={json.dumps(value)}" for key, value in fields.items())
        return f"{time} {level:7} {event} {pairs}"


def configure_logging(level: str, style: str | None) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(style == "json" if style else not sys.stderr.isatty()))
    logging.basicConfig(level=logging.ERROR, handlers=[handler], force=True)
    logging.captureWarnings(True)
    _LOGGER.setLevel(level.upper())
    # The node logs what matters of these in its own words; pydicom warns once per image.
    for library in ("pydicom", "pynetdicom"):
        logging.getLogger(library).setLevel(logging.WARNING if level == "debug" else logging.FATAL)

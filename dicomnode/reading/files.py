"""DICOM files as datasets. Whatever is wrong with one, the caller gets a refusal."""

import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import SEEK_END, BytesIO
from pathlib import Path
from typing import BinaryIO

from pydicom import Dataset, config, dcmread, filereader, uid

from dicomnode.reading.limits import (
    DEFLATE_RATIO_FROM_BYTES,
    GIB,
    MAX_EXPANSION,
    MAX_INSTANCE_BYTES,
)
from pipeline.reasons import Code, Refusal

# pydicom's complaints about odd values quote them, and would put patient data in the log.
config.settings.reading_validation_mode = config.IGNORE
warnings.filterwarnings("ignore", module="pydicom")

_PREAMBLE_BYTES = 128
_BARE_STARTS = (b"\x02\x00", b"\x08\x00")  # old archives store datasets without a preamble
_CHUNK_BYTES = 2**14


def is_dicom(path: Path) -> bool:
    with refusing(Code.UNREADABLE, "A file cannot be opened"), path.open("rb") as file:
        start = file.read(_PREAMBLE_BYTES + 4)
    return start[_PREAMBLE_BYTES:] == b"DICM" or start.startswith(_BARE_STARTS)


def read_dataset(source: Path | bytes, *, pixels: bool = False) -> Dataset:
    """Values are parsed when first used, so their use needs `refusing` too."""
    with (
        refusing(Code.UNREADABLE, "The DICOM file cannot be read"),
        source.open("rb") if isinstance(source, Path) else BytesIO(source) as file,
    ):
        _check_size(file)
        file.seek(0)
        dataset = dcmread(file, stop_before_pixels=not pixels, force=True)
        dataset.buffer = None  # or a deflated file's pixels stay in memory with its header
        if not dataset.file_meta.get("TransferSyntaxUID"):
            implicit, _ = dataset.original_encoding
            dataset.file_meta.TransferSyntaxUID = (
                uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
            )
        return dataset


@contextmanager
def refusing(code: Code, message: str) -> Iterator[None]:
    """Parsers raise nearly anything on damaged input, in words that may quote patient data."""
    try:
        yield
    except Refusal:
        raise
    except Exception as error:
        cause = error.strerror if isinstance(error, OSError) else None
        raise Refusal(code, f"{message} ({cause or type(error).__name__}).") from None


def _check_size(file: BinaryIO) -> None:
    """pydicom inflates a deflated file whole, even for its header, so measure that first."""
    size = file.seek(0, SEEK_END)
    if size > MAX_INSTANCE_BYTES:
        raise Refusal(Code.TOO_LARGE, f"An instance is over {MAX_INSTANCE_BYTES / GIB:g} GiB.")
    file.seek(0)
    filereader.read_preamble(file, force=True)
    meta = filereader.read_dataset(file, False, True, stop_when=lambda tag, *_: tag.group != 2)
    if meta.get("TransferSyntaxUID") != uid.DeflatedExplicitVRLittleEndian:
        return
    room = min(MAX_INSTANCE_BYTES, max(DEFLATE_RATIO_FROM_BYTES, MAX_EXPANSION * size))
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    while not inflater.eof and (part := file.read(_CHUNK_BYTES)):
        if (room := room - len(inflater.decompress(part))) < 0:
            raise Refusal(
                Code.TOO_LARGE,
                f"A deflated instance grows over {MAX_EXPANSION} times, "
                f"or past {MAX_INSTANCE_BYTES / GIB:g} GiB.",
            )

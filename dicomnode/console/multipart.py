"""A multipart request as files on disk, however large: a form's upload or a STOW-RS request."""

import asyncio
import re
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated, BinaryIO

from fastapi import Depends, HTTPException, Request
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.concurrency import run_in_threadpool

from dicomnode.console.access import Scratch, console_of
from dicomnode.service.intake import OutOfSpace

MAX_PARTS = 50_000  # ten times a large study
MAX_SILENCE_S = 60  # or senders that vanished would come to hold every upload slot
_MAX_NAME = 100


async def _received(request: Request, folder: Scratch) -> AsyncIterator[list[Path]]:
    console = console_of(request)
    kind, options = parse_options_header(request.headers.get("content-type"))
    if not (kind.lower().startswith(b"multipart/") and options.get(b"boundary")):
        raise HTTPException(415, "The body must be multipart, with a boundary.")
    if not console.upload_slots.acquire(blocking=False):
        raise HTTPException(503, "Too many uploads at once. Try again.", {"Retry-After": "10"})
    try:
        yield await _split(request, options[b"boundary"], folder)
    finally:
        console.upload_slots.release()


async def _split(request: Request, boundary: bytes, folder: Path) -> list[Path]:
    intake, splitter = console_of(request).node.intake, _Splitter(folder)
    try:
        parser = splitter.parser(boundary)
        chunks = request.stream()
        while chunk := await asyncio.wait_for(anext(chunks), MAX_SILENCE_S):  # the last is empty
            intake.require_room(len(chunk))
            await run_in_threadpool(parser.write, chunk)
    except FormParserError:
        raise HTTPException(400, "The multipart body is malformed.") from None
    except TimeoutError:
        raise HTTPException(408, f"Nothing came for {MAX_SILENCE_S} s.") from None
    except OSError:
        raise OutOfSpace("the node cannot write to its disk") from None
    finally:
        splitter.end_part()
    if not (splitter.is_whole and splitter.files):
        raise HTTPException(400, "The body is empty or ends too early. Nothing was stored.")
    return splitter.files


# Name it after the parameter that checks the sender: dependencies run in their order.
Files = Annotated[list[Path], Depends(_received)]


class _Splitter:
    """Each part gets a folder of its own, so that equal names do not collide."""

    def __init__(self, folder: Path) -> None:
        self.files: list[Path] = []
        self.is_whole = False
        self._folder = folder
        self._headers = b""
        self._file: BinaryIO | None = None

    def parser(self, boundary: bytes) -> MultipartParser:
        return MultipartParser(
            boundary,
            {
                "on_header_value": self._take_header,
                "on_headers_finished": self._begin_part,
                "on_part_data": self._take_data,
                "on_part_end": self.end_part,
                "on_end": self._end,
            },
        )

    def end_part(self) -> None:
        if self._file:
            self._file.close()

    def _take_header(self, data: bytes, start: int, end: int) -> None:
        self._headers += data[start:end]

    def _begin_part(self) -> None:
        if len(self.files) == MAX_PARTS:
            raise HTTPException(413, f"A request may have {MAX_PARTS:,} files.")
        given = re.search(rb'filename="(?:[^"]*/)?([^"]*)"', self._headers)
        name = re.sub(rb"[^\w.-]", b"_", given[1] if given else b"")[-_MAX_NAME:].decode()
        path = self._folder / str(len(self.files)) / (name if name.strip(".") else "part")
        path.parent.mkdir()
        self._headers, self._file = b"", path.open("xb")
        self.files.append(path)

    def _take_data(self, data: bytes, start: int, end: int) -> None:
        if self._file:
            self._file.write(data[start:end])

    def _end(self) -> None:
        self.is_whole = True

"""A zip that is sent while it is made, so that its size costs neither memory nor disk."""

from collections.abc import Iterable, Iterator
from io import RawIOBase
from pathlib import Path
from zipfile import ZipFile, ZipInfo

_CHUNK_BYTES = 2**20


class _Pipe(RawIOBase):
    def __init__(self) -> None:
        self._written = bytearray()

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self._written += data
        return len(data)

    def take(self) -> bytes:
        taken, self._written = bytes(self._written), bytearray()
        return taken


def zipped(members: Iterable[tuple[str, Path]]) -> Iterator[bytes]:
    """Each file is read to its end before the next is asked for."""
    pipe = _Pipe()
    with ZipFile(pipe, "w") as archive:  # type: ignore[call-overload]
        for name, path in members:
            with (
                path.open("rb") as file,
                archive.open(ZipInfo.from_file(path, name), "w") as member,
            ):
                while chunk := file.read(_CHUNK_BYTES):
                    member.write(chunk)
                    yield pipe.take()
    yield pipe.take()


def members_of(folder: Path) -> list[tuple[str, Path]]:
    files = sorted(filter(Path.is_file, folder.rglob("*")))
    return [(path.relative_to(folder).as_posix(), path) for path in files]

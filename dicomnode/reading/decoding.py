"""Stored pixel values. Compressed ones are decoded in child processes.

The decoders are C++ libraries that abort, hang or allocate gigabytes on a damaged stream. Apart
from the caller, that is one refusal; and several children decode a series in parallel.
"""

import faulthandler
import math
import os
import resource
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
from pydicom import Dataset, uid
from pydicom.pixels import iter_pixels

from dicomnode.children import Child, connect_to_parent
from dicomnode.reading.files import read_dataset, refusing
from dicomnode.reading.header import Instance
from dicomnode.reading.limits import GIB
from pipeline.reasons import Code, Refusal

Decoded = tuple[Dataset, Iterator[np.ndarray]]  # the header, and each frame in turn

_MAX_CHILDREN = 4
_FRAMES_PER_CHILD = 50  # fewer are decoded sooner than a child starts
_FRAME_TIME_LIMIT_S = 60
_CHILD_MEMORY_BYTES = GIB  # and room for the file itself
_DAMAGED = "An image's pixel data is missing, cut short or damaged"


@contextmanager
def decoded(instances: Sequence[Instance]) -> Iterator[Iterator[Decoded]]:
    """The instances in order. Each one's frames must be used up before the next is taken."""
    compressed = [instance for instance in instances if _is_compressed(instance)]
    frames = sum(len(header.planes) for _, header in compressed)
    count = min(
        math.ceil(frames / _FRAMES_PER_CHILD), len(compressed), os.cpu_count() or 1, _MAX_CHILDREN
    )
    with ExitStack() as children:
        pipes = [
            children.enter_context(closing(Child(__name__, quiet=True))).pipe for _ in range(count)
        ]
        for index, pipe in enumerate(pipes):
            pipe.send([(path, len(header.planes)) for path, header in compressed[index::count]])
        pipe_of = {path: pipes[index % count] for index, (path, _) in enumerate(compressed)}
        yield (_decode(instance, pipe_of.get(instance.path)) for instance in instances)


def _is_compressed(instance: Instance) -> bool:
    return instance.header.transfer_syntax_uid not in uid.UncompressedTransferSyntaxes


def _decode(instance: Instance, pipe: Connection | None) -> Decoded:
    dataset = read_dataset(instance.path, pixels=pipe is None)
    header = instance.header

    def frames() -> Iterator[np.ndarray]:
        with refusing(Code.UNREADABLE, _DAMAGED):
            native = (
                _bit_frames(dataset)
                if dataset.BitsAllocated == 1
                else iter_pixels(dataset, raw=True)
            )
            for _ in header.planes:
                frame = pipe.recv() if pipe else next(native)
                if isinstance(frame, Refusal):
                    raise frame
                if frame.shape != (header.rows, header.columns):
                    raise Refusal(Code.UNREADABLE, f"{_DAMAGED} (wrong size).")
                yield frame
        dataset.pop("PixelData", None)

    return dataset, frames()


def _bit_frames(dataset: Dataset) -> Iterator[np.ndarray]:
    """A binary SEG's frames may start inside a byte, which `iter_pixels` cannot read."""
    packed, size = np.frombuffer(dataset.PixelData, np.uint8), dataset.Rows * dataset.Columns
    for start in range(0, int(dataset.NumberOfFrames) * size, size):
        bits = np.unpackbits(packed[start // 8 : (start + size + 7) // 8], bitorder="little")
        yield bits[start % 8 :][:size].reshape(dataset.Rows, dataset.Columns)


def _serve(pipe: Connection) -> None:
    files: list[tuple[Path, int]] = pipe.recv()
    try:
        with refusing(Code.UNREADABLE, _DAMAGED):
            _limit_memory(_CHILD_MEMORY_BYTES + 2 * max(path.stat().st_size for path, _ in files))
            for path, count in files:
                frames = _decompress(read_dataset(path, pixels=True))
                for _ in range(count):
                    faulthandler.dump_traceback_later(_FRAME_TIME_LIMIT_S, exit=True)
                    frame = next(frames)
                    faulthandler.cancel_dump_traceback_later()
                    pipe.send(frame)
    except Refusal as refusal:
        pipe.send(refusal)


def _limit_memory(limit_bytes: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    if sys.platform == "linux" and (soft == resource.RLIM_INFINITY or soft > limit_bytes):
        resource.setrlimit(resource.RLIMIT_DATA, (limit_bytes, hard))


def _decompress(dataset: Dataset) -> Iterator[np.ndarray]:
    syntax = dataset.file_meta.TransferSyntaxUID
    # GDCM comes first by default, but is the slowest at JPEG-LS.
    plugin = "pyjpegls" if syntax in uid.JPEGLSTransferSyntaxes else ""
    return iter_pixels(dataset, raw=True, decoding_plugin=plugin)


if __name__ == "__main__":
    _serve(connect_to_parent())

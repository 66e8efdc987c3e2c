"""Damaged instances are read or clearly refused: never a crash, a hang or another exception."""

import os
import random
from collections import Counter

import pytest
from pydicom import dcmread, uid
from pydicom.encaps import encapsulate, generate_frames

from dicomnode.reading import Header, Instance, choose, load_series
from pipeline.reasons import Code, Refusal
from tests.dicomnode.sent import enhanced, save_as, series

SCALE = int(os.environ.get("FUZZ_SCALE", "1"))
NASTY = (
    b"\xff\xff\xff\xff",
    b"\xff\xff\xff\x7f",
    bytes(4),
    b"nan ",
    b"1e99",
    b"\\\\\\\\",
    b"SQ\0\0",
)


def damaged(data, rng, start=0):
    data = bytearray(data)
    at = rng.randrange(start, len(data))
    match rng.randrange(5):
        case 0:
            del data[at:]
        case 1:
            del data[at : at + rng.randrange(1, 40)]
        case 2:
            data[at : at + 4] = rng.choice(NASTY)
        case _:
            for _ in range(rng.randrange(1, 8)):
                data[rng.randrange(start, len(data))] = rng.randrange(256)
    return bytes(data)


def outcome(sound, path):
    try:
        instance = Instance.read(path)
        assert Header.from_json(instance.header.to_json()) == instance.header
        choice = choose([*sound, instance])
        for stack in choice.stacks:
            load_series(stack)
    except Refusal as refusal:
        assert "SYNTHETIC" not in refusal.reason.message
        return refusal.reason.code
    return "read" if choice.stacks else choice.skipped[0].reason.code


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("pack", "syntax"),
    [
        (list, uid.ExplicitVRLittleEndian),
        (list, uid.ImplicitVRLittleEndian),
        (list, uid.DeflatedExplicitVRLittleEndian),
        (enhanced, uid.ExplicitVRLittleEndian),
    ],
)
def test_damage_anywhere_in_a_file(pack, syntax, tmp_path):
    paths = save_as(pack(series()), tmp_path, syntax)
    victim = paths.pop(len(paths) // 2)
    sound, data = list(map(Instance.read, paths)), victim.read_bytes()
    rng, seen = random.Random(syntax), Counter()
    for _ in range(50 * SCALE):
        victim.write_bytes(damaged(data, rng, start=128))
        seen[outcome(sound, victim)] += 1
    assert seen[Code.UNREADABLE]


@pytest.mark.parametrize(
    "syntax", [uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.JPEG2000Lossless, uid.RLELossless]
)
def test_damage_to_a_compressed_stream(syntax, tmp_path):
    *paths, victim = save_as(series(), tmp_path, syntax)
    sound, image = list(map(Instance.read, paths)), dcmread(victim)
    stream = next(generate_frames(image.PixelData))
    rng = random.Random(syntax)
    streams = [stream[:40]] + [damaged(stream[:80], rng) + stream[80:] for _ in range(SCALE)]
    seen = Counter()
    for broken in streams:
        image.PixelData = encapsulate([broken])
        image.save_as(victim)
        seen[outcome(sound, victim)] += 1
    assert seen[Code.UNREADABLE]
    assert seen.keys() <= {Code.UNREADABLE, "read"}

"""How fast the node receives beside Orthanc in the same run, and how it answers under load.

    unshare --net --map-root-user sh -c 'ip link set lo up; python -m benchmarks.receiving'

dcmtk's storescu sends uncompressed 512 x 512 series to each in turn, with TCP_NODELAY. Both sync
each file before they answer. The folder in TMPDIR must be on a real disk.
"""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from pynetdicom.sop_class import Verification

from dicomnode.service.dialing import dial
from dicomnode.service.settings import Destination
from dicomnode.synthetic import write_series
from pipeline.phantom import make_phantom
from tests import peers
from tests.nodes import ct

MAX_RATIO = 1.3
MAX_ECHO_S = 0.2
BUSY_SERIES = 4


def program(name: str) -> str:
    return shutil.which(name, path="/usr/bin:/usr/sbin:/usr/local/bin") or sys.exit(f"no {name}")


def serve(folder: Path, port: int, quiet_s: float) -> list[object]:
    command = Path(sys.executable).with_name("mediastinode")
    ports = ["--port", port, "--http-port", 0]
    return [command, "serve", "--data-dir", folder, *ports, "--quiet-seconds", quiet_s]


def receiving_ratio(scratch: Path, slices: int, rounds: int) -> float:
    port, times = peers.free_port(), {"Mediastinode": [], "Orthanc": []}
    with (
        peers.orthanc(program, scratch / "orthanc") as orthanc,
        peers.running(serve(scratch / "node", port, 3600), scratch / "node.log", port),
    ):
        for number in range(rounds + 1):
            (folder := scratch / f"series-{number}").mkdir()
            for index, image in enumerate(ct(str(number), slices=slices, side=512)):
                image.save_as(folder / f"{index}.dcm", enforce_file_format=True)
            os.sync()
            for name, target in zip(times, (port, orthanc.dicom_port), strict=True):
                start = time.perf_counter()
                peers.storescu(program, target, folder, options=())
                times[name].append(time.perf_counter() - start)
    ours, theirs = (statistics.median(each[1:]) for each in times.values())  # the first warms up
    print(f"{slices} images, median of {rounds}: {ours:.2f} s beside Orthanc's {theirs:.2f} s")
    return ours / theirs


def slowest_echo_s(scratch: Path) -> float:
    """From connecting to the answer, while two workers analyse the phantom."""
    port, log, times = peers.free_port(), scratch / "busy.log", []
    scan = make_phantom().ct
    for number in range(BUSY_SERIES):
        write_series(scan, scratch / "phantoms", patient_id=str(number))
    environment = os.environ | {"MEDIASTINODE_ANALYSIS__WORKERS": "2"}
    node = Destination(address=f"MEDIASTINODE@127.0.0.1:{port}")
    with peers.running(serve(scratch / "busy", port, 5), log, port, environment):
        peers.storescu(program, port, scratch / "phantoms", options=())
        peers.wait_until(lambda: log.read_text().count("series_analysing") >= 2)
        while log.read_text().count("job_ended") < BUSY_SERIES - 1:
            start = time.perf_counter()
            with dial("ECHO", node, [Verification]) as association:
                assert association.send_c_echo().Status == 0
                times.append(time.perf_counter() - start)
            time.sleep(0.1)
    print(f"{len(times)} C-ECHOs during analysis: median {statistics.median(times) * 1000:.0f} ms")
    return max(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slices", type=int, default=300)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        ratio = receiving_ratio(Path(scratch), options.slices, options.rounds)
        print(f"ratio {ratio:.2f} (at most {MAX_RATIO})")
        echo_s = slowest_echo_s(Path(scratch))
        print(f"slowest C-ECHO {echo_s * 1000:.0f} ms (at most {MAX_ECHO_S * 1000:.0f})")
    sys.exit(ratio > MAX_RATIO or echo_s > MAX_ECHO_S)


if __name__ == "__main__":
    main()

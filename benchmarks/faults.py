"""Lose nothing: series from many senders, through kills, an outage and a full disk.

    unshare --mount --map-root-user python -m benchmarks.faults

The node is the real `serve` with a cheap job. Its data folder is a small tmpfs, which is what the
mount namespace is for. A sender never repeats an image that was acknowledged.
"""

import argparse
import os
import random
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

from pydicom import dcmread
from pydicom.uid import CTImageStorage

from benchmarks import cheap_node
from dicomnode.results import Kind
from dicomnode.service.dialing import Unreachable, dial
from dicomnode.service.settings import Destination
from dicomnode.service.stand_in import StandInPacs
from tests.nodes import ct
from tests.peers import free_port, is_listening, wait_until

SLICES = 12
LONGEST_LIFE_S = 40
DISK = "256m"
MIN_FREE_MB = 16
FAULT_S = 6  # how long the disk stays full
PATIENCE_S = 1800
MAX_GROWTH_MB = 8
OUT_OF_RESOURCES = "status A700"
UNFINISHED = "SELECT 1 FROM series WHERE state NOT IN ('done', 'delivering')"


class Run:
    def __init__(self, scratch: Path, senders: int) -> None:
        self.scratch, self.disk = scratch, scratch / "disk"
        self.log = scratch / "node.log"
        self.senders = senders
        self.port, self.pacs_port = free_port(), free_port()
        self.acknowledged: list[str] = []
        self.unsent: set[int] = set()
        self.events: Counter[str] = Counter()
        self.interrupted: Counter[str] = Counter()
        self.stores: list[StandInPacs] = []
        self.allowance = threading.Semaphore(0)  # keeps the senders busy until the last fault

    def start_node(self) -> None:
        arguments = ["--data-dir", str(self.disk / "node"), "--port", str(self.port)]
        arguments += ["--send-to", f"PACS@127.0.0.1:{self.pacs_port}", "--quiet-seconds", "0.3"]
        self.node = cheap_node.start(arguments, self.log)
        wait_until(lambda: self.node.poll() is not None or is_listening(self.port), PATIENCE_S)
        assert self.node.poll() is None, self.log.read_text()[-2000:]

    def start_pacs(self) -> None:
        pacs = StandInPacs(self.scratch / f"pacs-{len(self.stores)}", self.pacs_port)
        self.stores.append(pacs.__enter__())

    def send(self, number: int) -> None:
        images = ct(str(number), slices=SLICES, side=32, PatientID=str(number))
        node = Destination(address=f"MEDIASTINODE@127.0.0.1:{self.port}")
        self.allowance.acquire()
        self.unsent.add(number)
        while images:
            with suppress(Unreachable, RuntimeError), dial("CT", node, [CTImageStorage]) as link:
                while images and (status := link.send_c_store(images[0]).get("Status")) == 0:
                    self.acknowledged.append(images.pop(0).SOPInstanceUID)
                self.events["cut off" if status is None else f"status {status:04X}"] += bool(images)
            time.sleep(0.3 if images else 0)
        self.unsent.remove(number)

    def send_all(self, numbers: range, meanwhile: Callable[[], None]) -> None:
        with ThreadPoolExecutor(self.senders) as pool:
            sending = pool.map(self.send, numbers)
            meanwhile()
            self.allowance.release(len(numbers))
            list(sending)
        wait_until(lambda: not self.query("SELECT 1 FROM series WHERE state != 'done'"), PATIENCE_S)

    def inflict(self, kills: int, series: int, dice: random.Random) -> None:
        for kill in range(kills):
            self.allowance.release(series // kills)
            if kill == kills // 4:
                self.stores[-1].__exit__()
            elif kill == kills // 2:
                self.start_pacs()
            elif kill == 3 * kills // 4:
                self.fill_disk(self.senders)
            share = dice.uniform(0, series / kills)
            if dice.random() < 0.3:
                self.wait_for(lambda: len(self.acknowledged), share * SLICES)
            else:
                self.wait_for(lambda: self.log.read_text().count("job_ended"), 2 * share)
            time.sleep(dice.uniform(0, 0.3))
            self.node.kill()
            self.node.wait()
            self.interrupted.update(
                row[0] for row in self.query("SELECT DISTINCT state FROM series")
            )
            self.start_node()

    def wait_for(self, count: Callable[[], int], more: float) -> None:
        """Counted in work done, so that kills fall in every stage on a slow machine too."""
        goal, deadline = count() + more, time.monotonic() + LONGEST_LIFE_S
        while count() < goal and time.monotonic() < deadline:
            time.sleep(0.1)
            if not self.unsent and not self.query(UNFINISHED):
                return

    def fill_disk(self, series: int) -> None:
        """To the last byte, so that the ledger cannot be written either."""
        filler = self.disk / "filler"
        with suppress(OSError), filler.open("wb", buffering=0) as file:
            while file.write(bytes(1 << 20)):
                pass
        self.allowance.release(series)  # those under way may have ended while it filled
        self.wait_for(lambda: self.events[OUT_OF_RESOURCES], series)
        time.sleep(FAULT_S)
        filler.unlink()

    def query(self, sql: str) -> list[tuple[str, ...]]:
        uri = f"file:{self.disk}/node/ledger.sqlite?mode=ro"  # so the node finds it as it left it
        with closing(sqlite3.connect(uri, timeout=30, uri=True)) as ledger:
            return ledger.execute(sql).fetchall()

    def size(self) -> tuple[float, int, int]:
        """Resident MB, threads and open files."""
        time.sleep(1)
        process = Path(f"/proc/{self.node.pid}")
        pages = int((process / "statm").read_text().split()[1])
        counts = [len(list((process / name).iterdir())) for name in ("task", "fd")]
        return round(pages * os.sysconf("SC_PAGESIZE") / 2**20, 1), *counts

    def verdicts(self, series: int) -> dict[str, int]:
        """Each of these must be 0."""
        rows = self.query("SELECT path FROM instances")
        on_disk = [dcmread(self.disk / "node" / path) for (path,) in rows]
        whole = {each.SOPInstanceUID for each in on_disk if len(each.PixelData) == 32 * 32 * 2}
        uids, complete = defaultdict(set), set()
        for result in (dcmread(path) for pacs in self.stores for path in pacs.received):
            identity = result.PatientID, result.SOPClassUID
            uids[identity, result.InstanceNumber].add(result.SOPInstanceUID)
            if result.ImagesInAcquisition == SLICES:
                complete.add(identity)
        return {
            "acknowledged instances lost": len(set(self.acknowledged) - whole),
            "results of a whole series not delivered": series * len(Kind) - len(complete),
            "results redelivered under another UID": sum(len(each) > 1 for each in uids.values()),
            "ledger errors": int(self.query("PRAGMA integrity_check") != [("ok",)]),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"series": 200, "senders": 10, "kills": 30, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    os.environ["MEDIASTINODE_STORAGE__MIN_FREE_MB"] = str(MIN_FREE_MB)
    with tempfile.TemporaryDirectory() as scratch:
        run, count = Run(Path(scratch), options.senders), options.series
        run.disk.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={DISK}", "disk", run.disk], check=True)
        run.start_pacs()
        run.start_node()
        try:
            dice = random.Random(options.seed)
            run.send_all(range(count), lambda: run.inflict(options.kills, count, dice))
            # A process that is killed every few seconds cannot show a leak, so this one lives on.
            sizes, step = [], count // 8
            for first in range(count, count + 4 * step, step):
                run.send_all(range(first, first + step), lambda: None)
                sizes.append(run.size())
            outage_attempts = run.log.read_text().count("destination_unreachable")
            verdicts = run.verdicts(count + 4 * step)
        finally:
            run.node.kill()
            run.node.wait()
            run.stores[-1].__exit__()
            subprocess.run(["umount", "--lazy", run.disk], check=True)
    print(f"{count} series through {options.kills} kills, then {4 * step} through none")
    print(f"{len(run.acknowledged)} instances acknowledged; senders met: {dict(+run.events)}")
    print(f"kills that found a series in each state: {dict(run.interrupted)}")
    print(f"attempts during the outage: {outage_attempts}")
    print(f"(MB, threads, files) after each {step} series: {sizes}")
    verdicts["memory grew"] = int(sizes[-1][0] - sizes[1][0] > MAX_GROWTH_MB)
    verdicts["faults never met"] = (not outage_attempts) + (not run.events[OUT_OF_RESOURCES])
    for name, value in verdicts.items():
        print(f"{name}: {value}")
    sys.exit(any(verdicts.values()))


if __name__ == "__main__":
    main()

"""The round trip on loopback: a scan goes to the node, and results reach a stand-in PACS."""

import shutil
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from pydicom.dataset import Dataset
from pydicom.uid import CTImageStorage

from dicomnode.service.dialing import dial
from dicomnode.service.node import Node
from dicomnode.service.settings import Address, Destination, NodeSettings
from dicomnode.service.stand_in import AE_TITLE, StandInPacs
from dicomnode.service.states import FINISHED, State
from dicomnode.service.worklist import case
from dicomnode.synthetic import ct_datasets
from pipeline.options import MethodName
from pipeline.volume import Volume

_POLL_S = 0.1
_PATIENCE_S = 1000  # past the job's own time limit


class RehearsalFailed(Exception):
    pass


def rehearse(
    make_scan: Callable[[], Volume],
    method: MethodName,
    scratch: Path,
    out: Path,
    say: Callable[[str], None],
) -> list[Path]:
    """Leave the node's results in `out`, and return the files that the PACS received."""
    with StandInPacs(scratch / "pacs") as pacs:
        settings = NodeSettings.model_validate(
            {
                "data_dir": scratch / "node",
                "dicom": {"port": 0},
                "analysis": {"method": method},
                "storage": {"min_free_mb": 0},
                "destinations": {"pacs": {"address": pacs.address}},
            }
        )
        with Node(settings) as node:
            address = Address(ae_title=settings.dicom.ae_title, host="127.0.0.1", port=node.port)
            say(f"The node listens at {address}, and a stand-in PACS at {pacs.address}.")
            images = ct_datasets(make_scan())  # while the worker loads its models
            send(images, address)
            say(f"Sent a phantom CT of {len(images)} images by C-STORE. Analysing...")
            _copy_files(_await_results(node), out)
    return pacs.received


def send(images: Sequence[Dataset], address: Address) -> None:
    with dial(AE_TITLE, Destination(address=address), [CTImageStorage]) as association:
        for image in images:
            if (answer := association.send_c_store(image)).get("Status") != 0:
                raise RehearsalFailed(f"an image was refused: {answer.get('ErrorComment')}")


def _await_results(node: Node) -> Path:
    (series,) = node.ledger.select("1")
    node.intake.seal([series.id])  # a real sender cannot say so, and waits the quiet time
    deadline = time.monotonic() + _PATIENCE_S
    while series.state not in FINISHED and time.monotonic() < deadline:
        time.sleep(_POLL_S)
        series = node.ledger.series(series.id)
    if series.state is not State.DONE:
        why = f": {series.reason.code}: {series.reason.message}" if series.reason else ""
        raise RehearsalFailed(f"the series is {series.state}{why}")
    return case(node.ledger, series.id).revisions[-1].folder


def _copy_files(folder: Path, out: Path) -> None:
    """Not their owner-only modes, which `copytree` would also give to `out` itself."""
    for path in folder.rglob("*.*"):
        (copy := out / path.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)

"""A PACS that only stores, on loopback: the demo's other end."""

from itertools import count
from pathlib import Path
from typing import Self

from pynetdicom import AllStoragePresentationContexts, evt

from dicomnode.service.dialing import new_entity
from dicomnode.service.settings import Address
from dicomnode.service.standard import VERIFICATION
from dicomnode.service.transport import tune

AE_TITLE = "STAND-IN"
_TIMEOUT_S = 60


class StandInPacs:
    def __init__(self, folder: Path, port: int = 0) -> None:
        self.folder = folder
        self.received: list[Path] = []
        self.entity = new_entity(AE_TITLE, _TIMEOUT_S)
        self.entity.supported_contexts = AllStoragePresentationContexts
        self.entity.add_supported_context(VERIFICATION)
        self.handlers: list[evt.EventHandlerType] = [
            (evt.EVT_CONN_OPEN, tune, [_TIMEOUT_S]),
            (evt.EVT_C_STORE, self.store),
        ]
        self._port = port
        self._numbers = count(1)

    def __enter__(self) -> Self:
        self.folder.mkdir(parents=True, exist_ok=True)
        server = self.entity.start_server(
            ("127.0.0.1", self._port), block=False, evt_handlers=self.handlers
        )
        assert server
        self.address = Address(ae_title=AE_TITLE, host="127.0.0.1", port=server.server_address[1])
        return self

    def __exit__(self, *_: object) -> None:
        self.entity.shutdown()

    def store(self, event: evt.Event) -> int:
        path = self.folder / f"{next(self._numbers):03}.dcm"
        path.write_bytes(event.encoded_dataset())
        self.received.append(path)
        return 0

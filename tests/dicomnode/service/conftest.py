from contextlib import ExitStack

import pytest
from pydicom import dcmread

from dicomnode.service.stand_in import StandInPacs
from tests.nodes import Bench


@pytest.fixture
def make_bench(tmp_path):
    with ExitStack() as stack:

        def make(**tables):
            made = Bench(tmp_path / "node", **tables)
            stack.callback(made.close)
            return made

        yield make


@pytest.fixture
def bench(make_bench):
    return make_bench()


class ScriptedPacs(StandInPacs):
    """`answer` gives the status for each object. It may be changed at any time."""

    def __init__(self, folder, port=0):
        super().__init__(folder, port)
        self.answer = lambda event: 0

    def store(self, event):
        return self.answer(event) or super().store(event)

    def on(self, event, handler):
        self.handlers.append((event, handler))

    @property
    def objects(self):
        return [dcmread(path) for path in self.received]

    @property
    def table(self):
        return {"address": str(self.address)}


@pytest.fixture
def make_pacs(tmp_path):
    """`prepare` may add contexts and handlers before the PACS starts."""
    with ExitStack() as stack:

        def make(name="pacs", port=0, prepare=lambda pacs: None):
            pacs = ScriptedPacs(tmp_path / name, port)
            prepare(pacs)
            return stack.enter_context(pacs)

        yield make


@pytest.fixture
def pacs(make_pacs):
    return make_pacs()


@pytest.fixture
def routed(make_bench, pacs):
    """A node with one destination."""
    return make_bench(destinations={"pacs": pacs.table})

"""Where jobs run: in warm local processes, or in such processes on a Dask cluster."""

import pickle
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from functools import partial
from queue import LifoQueue
from typing import TYPE_CHECKING, Protocol

from dicomnode.worker import Terms, Worker, WorkerLost

if TYPE_CHECKING:
    from distributed import Client

__all__ = ["MEMORY_LIMIT_BYTES", "TIME_LIMIT_S", "WorkerLost", "make_executor"]

TIME_LIMIT_S = 900.0  # 15 times what the largest series should take
MEMORY_LIMIT_BYTES = 8 * 2**30
_CONNECT_S = 10


def make_executor(
    *,
    workers: int,
    cluster: str | None = None,
    time_limit_s: float = TIME_LIMIT_S,
    memory_limit_bytes: int | None = MEMORY_LIMIT_BYTES,
    initializer: Callable[[], None] | None = None,
) -> Executor:
    """Run up to `workers` calls at once. A crash, hang or overrun raises `WorkerLost` from one.

    `cluster` is a Dask scheduler's address; `ConnectionError` says that it cannot be used.
    `shutdown(wait=False, cancel_futures=True)` also stops the calls that are running.
    """
    terms = Terms(time_limit_s, memory_limit_bytes, pickle.dumps(initializer))
    return _Dispatcher(_Cluster(cluster, terms) if cluster else _Local(workers, terms), workers)


class _Place(Protocol):
    def run(self, call: bytes) -> object: ...

    def stop(self) -> None:
        """Make every `run` end soon."""

    def close(self) -> None: ...


class _Dispatcher(ThreadPoolExecutor):
    """A thread waits for each running call."""

    def __init__(self, place: _Place, workers: int) -> None:
        super().__init__(workers, "job")
        self._place = place

    def submit(self, fn: Callable[..., object], /, *args: object, **kwargs: object) -> Future:
        return super().submit(self._run, partial(fn, *args, **kwargs))

    def _run(self, call: Callable[[], object]) -> object:
        return self._place.run(pickle.dumps(call))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        super().shutdown(wait=False, cancel_futures=cancel_futures)
        if cancel_futures and not wait:
            self._place.stop()
        if wait or cancel_futures:
            super().shutdown()
            self._place.close()


class _Local:
    def __init__(self, count: int, terms: Terms) -> None:
        self._workers = [Worker(terms) for _ in range(count)]
        self._idle: LifoQueue[Worker] = LifoQueue()
        for worker in self._workers:
            self._idle.put(worker)

    def run(self, call: bytes) -> object:
        worker = self._idle.get()
        try:
            return worker.run(call)
        finally:
            self._idle.put(worker)

    def stop(self) -> None:
        for worker in self._workers:
            worker.kill()

    def close(self) -> None:
        for worker in self._workers:
            worker.close()


class _Cluster:
    """When a machine or a Dask worker dies, the scheduler gives its calls to another."""

    def __init__(self, address: str, terms: Terms) -> None:
        self._address, self._terms = address, terms
        self._lock = threading.Lock()
        self._closed = False
        self._client = self._connect()

    def run(self, call: bytes) -> object:
        from distributed import KilledWorker
        from distributed.client import ClosedClientError

        try:
            with self._lock:
                if self._closed:
                    raise CancelledError
                if self._client.status == "closed":  # the scheduler has been restarted
                    self._client = self._connect()
                future = self._client.submit(_run_on_cluster, call, self._terms, pure=False)
            return future.result()
        except KilledWorker:
            raise WorkerLost("Several cluster workers died while they ran this job.") from None
        except CancelledError, ClosedClientError, ConnectionError:
            raise WorkerLost("The connection to the cluster was lost.") from None

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._client.close()

    stop = close

    def _connect(self) -> Client:
        try:
            from distributed import Client

            return Client(self._address, timeout=_CONNECT_S, set_as_default=False)
        except ImportError:
            raise ConnectionError("A cluster needs the extra '.[cluster]'.") from None
        except OSError, ValueError:
            raise ConnectionError(f"No Dask scheduler answers at {self._address}.") from None


_of_thread = threading.local()


def _run_on_cluster(call: bytes, terms: Terms) -> object:
    """Dask has no time limit, and a crash would take its worker's other tasks too."""
    worker: Worker | None = getattr(_of_thread, "worker", None)
    if worker is None or worker.terms != terms:
        if worker:
            worker.close()
        worker = _of_thread.worker = Worker(terms)
    return worker.run(call)

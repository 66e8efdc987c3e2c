"""Child processes that talk over a pipe and never outlive their parent.

Not `multiprocessing`, which re-runs the main script and is forbidden to a cluster's workers.
"""

import fcntl
import os
import resource
import signal
import subprocess
import sys
from multiprocessing import Pipe
from multiprocessing.connection import Connection

__all__ = ["Child", "connect_to_parent"]


class Child:
    """Runs a module, whose main code calls `connect_to_parent`."""

    def __init__(self, module: str, *, quiet: bool = False) -> None:
        self.pipe, theirs = Pipe()
        environment = {
            "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
            "OPENBLAS_NUM_THREADS": "1",  # its idle threads spin, and our matrices are small
        }
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.PIPE,  # never written: it closes when we die
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL if quiet else None,
                env=os.environ | environment,
                process_group=0,  # Ctrl-C is for the parent, which may want to drain
            )

    def close(self) -> None:
        with self.pipe, self.process:
            self.process.kill()


def connect_to_parent() -> Connection:
    # SIGIO ends even a process that is stuck in C code, as soon as standard input closes.
    fcntl.fcntl(0, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(0, fcntl.F_SETFL, os.O_ASYNC)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # service managers send it to every process
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a core dump would hold patient data
    return Connection(int(sys.argv[1]))

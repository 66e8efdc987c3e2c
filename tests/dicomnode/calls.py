"""What the executor tests run in other processes. Light to import."""

import ctypes
import os
import time


def hang():
    ctypes.PyDLL(None).sleep(600)  # holds the interpreter's lock, as stuck C code does


def hoard():
    kept = b"x" * 300_000_000
    time.sleep(600)
    return kept


def announce_and_hang(path):
    path.with_suffix(".partial").write_text(str(os.getpid()))
    path.with_suffix(".partial").rename(path)
    hang()


def warm():
    os.environ["WARMED"] = "yes"

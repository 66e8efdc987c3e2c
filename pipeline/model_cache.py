"""A warm worker loads a method's models once, and again only when their files change."""

import hashlib
from functools import lru_cache
from pathlib import Path

from pipeline.methods import Method, load_method
from pipeline.options import MethodName
from pipeline.reasons import Code, Refusal

MODEL_ID_DIGITS = 12


def cached_method(name: MethodName, models: Path) -> tuple[Method, str]:
    """The method, and a digest of its files."""
    folder = Path(models, name).resolve()
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    if not files:
        raise Refusal(Code.BAD_MODEL, f"There is no {name} model in {folder}.")
    stamps = tuple((path, path.stat().st_mtime_ns, path.stat().st_size) for path in files)
    return _load(MethodName(name), Path(models), stamps)


@lru_cache(maxsize=len(MethodName))
def _load(
    name: MethodName, models: Path, stamps: tuple[tuple[Path, int, int], ...]
) -> tuple[Method, str]:
    digest = hashlib.sha256()
    for path, _, _ in stamps:
        digest.update(path.read_bytes())
    return load_method(name, models), digest.hexdigest()[:MODEL_ID_DIGITS]

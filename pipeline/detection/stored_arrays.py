"""A model whose fields are all arrays, kept as one file that holds no code."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

import numpy as np


@dataclass(frozen=True, eq=False)
class StoredArrays:
    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as arrays:
            return cls(*(arrays[field.name] for field in fields(cls)))

    def save(self, path: Path) -> None:
        np.savez_compressed(path, **vars(self))

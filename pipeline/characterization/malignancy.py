"""A site's malignancy model, as `train` stores it: plain numbers in one JSON file."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from pipeline.reasons import Code, Refusal

FILE_NAME = "malignancy.json"
SCHEMA = 1  # raise it when the file or the meaning of a feature changes
MAX_FILE_BYTES = 20_000_000  # above an SVM that keeps every feature of 5,000 nodes
CHUNK_ROWS = 2000  # bounds the memory of feature selection, which scores many rows at once


@dataclass(frozen=True, kw_only=True)
class MalignancyModel:
    """One form holds all four classifiers. With z the standardised features, the log odds are

    intercept + linear . z + quadratic . z^2 + sum of weight * exp(-gamma |z - support|^2)
    """

    classifier: str
    features: list[str]
    mean: list[float]
    scale: list[float]
    intercept: float = 0.0
    linear: list[float]
    quadratic: list[float]
    support: list[list[float]] = field(default_factory=list)
    support_weights: list[float] = field(default_factory=list)
    gamma: float = 0.0
    threshold: float = 0.5  # the probability at the cost-based operating point

    def __post_init__(self) -> None:
        vectors = np.array([self.mean, self.scale, self.linear, self.quadratic, *self.support])
        if vectors.shape != (4 + len(self.support_weights), len(self.features)):
            raise ValueError("its arrays do not match its features")
        numbers = np.hstack([vectors.ravel(), self.support_weights, self.intercept])
        if not np.isfinite(numbers).all() or min(self.scale) <= 0:
            raise ValueError("it holds a number that is not finite, or a scale of zero")
        if not (0 <= self.threshold <= 1 and self.gamma >= 0):
            raise ValueError("its threshold or kernel width is out of range")

    @classmethod
    def load(cls, path: Path) -> Self:
        """`path` is the folder that training wrote, or the model's file."""
        file = path / FILE_NAME if path.is_dir() else path
        try:
            if file.stat().st_size > MAX_FILE_BYTES:
                raise ValueError(f"it is larger than {MAX_FILE_BYTES:,} bytes")
            stored = json.loads(file.read_bytes())
            if stored["schema"] != SCHEMA:
                raise ValueError(f"its schema is {stored['schema']!r}; this version reads {SCHEMA}")
            return cls(**stored["model"])
        except (OSError, ValueError, TypeError, KeyError) as error:
            message = f"{file} is not a usable malignancy model: {error}"
            raise Refusal(Code.BAD_MODEL, message) from error

    def save(self, folder: Path) -> None:
        stored = {"schema": SCHEMA, "model": asdict(self)}
        (folder / FILE_NAME).write_text(json.dumps(stored, indent=1), encoding="utf-8")

    @property
    def identity(self) -> str:
        digest = hashlib.sha256(json.dumps(asdict(self)).encode()).hexdigest()
        return f"{self.classifier}-{digest[:12]}"

    def probability(self, features: Mapping[str, float]) -> float:
        """`features` are those of `characterize`, with `short_axis_mm` and `long_axis_mm`."""
        if missing := [name for name in self.features if name not in features]:
            message = f"The malignancy model needs features that were not computed: {missing}."
            raise Refusal(Code.BAD_MODEL, message)
        log_odds = self.log_odds(np.array([[features[name] for name in self.features]])).item()
        return float(0.5 + 0.5 * np.tanh(log_odds / 2))

    def log_odds(self, values: np.ndarray) -> np.ndarray:
        """One row a node, with the columns of `self.features`."""
        z = (values - self.mean) / self.scale
        support = np.reshape(self.support, (-1, len(self.features)))
        kernel_terms = [
            np.exp(-self.gamma * _squared_distances(z[start : start + CHUNK_ROWS], support))
            @ self.support_weights
            for start in range(0, len(z), CHUNK_ROWS)
        ]
        return self.intercept + z @ self.linear + z**2 @ self.quadratic + np.hstack(kernel_terms)


def _squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a**2).sum(1)[:, None] - 2 * a @ b.T + (b**2).sum(1)

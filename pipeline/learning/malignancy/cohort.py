"""Nodes with pathology, and folds that keep each patient's nodes together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

SEED = 0


@dataclass(frozen=True, eq=False, kw_only=True)
class Cohort:
    features: tuple[str, ...]
    values: np.ndarray  # (nodes, features)
    malignant: np.ndarray  # bool
    patients: np.ndarray  # equal for the nodes of one patient

    def rows(self, chosen: np.ndarray) -> Self:
        return replace(
            self,
            values=self.values[chosen],
            malignant=self.malignant[chosen],
            patients=self.patients[chosen],
        )

    def columns(self, features: Sequence[str]) -> Self:
        index = [self.features.index(name) for name in features]
        return replace(self, features=tuple(features), values=self.values[:, index])

    def folds(self, count: int) -> Iterator[tuple[Self, np.ndarray]]:
        """Each fold's training nodes, and the mask of the nodes that it holds out.

        Patients are dealt like cards: the benign, then the mixed, then the malignant. So the
        patients of either class are spread evenly, however few they are.
        """
        _, patient = np.unique(self.patients, return_inverse=True)
        malignant_share = np.bincount(patient, self.malignant) / np.bincount(patient)
        shuffled = np.random.default_rng(SEED).permutation(len(malignant_share))
        fold = np.argsort(np.lexsort((shuffled, malignant_share)))[patient] % count
        for number in range(count):
            yield self.rows(fold != number), fold == number

"""Gives nodes their shape and texture features, and the score of a site's malignancy model."""

from dataclasses import dataclass, replace
from typing import Self

from pipeline import characterization
from pipeline.characterization.malignancy import MalignancyModel
from pipeline.findings import Mass, Node
from pipeline.measurement.lesions import Outlined
from pipeline.options import Options
from pipeline.volume import Volume


@dataclass(frozen=True)
class FeatureStage:
    report_features: bool
    model: MalignancyModel | None  # needs the features even when they are not reported

    @classmethod
    def from_options(cls, options: Options) -> Self:
        path = options.malignancy_model
        return cls(options.features, MalignancyModel.load(path) if path else None)

    @property
    def model_identity(self) -> str | None:
        return self.model.identity if self.model else None

    def describe(self, scan: Volume, found: Outlined) -> Node | Mass:
        node = found.lesion
        if isinstance(node, Mass) or not (self.report_features or self.model):
            return node
        features = characterization.characterize(scan, found.membership)
        axes = {"short_axis_mm": node.short_axis_mm, "long_axis_mm": node.long_axis_mm}
        score = round(self.model.probability(features | axes), 4) if self.model else None
        reported = features if self.report_features else None
        return replace(node, features=reported, malignancy_probability=score)

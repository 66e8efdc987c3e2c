"""Training a site's malignancy model from nodes with pathology."""

from pipeline.learning.malignancy.cohort import Cohort
from pipeline.learning.malignancy.report import write_report
from pipeline.learning.malignancy.training import TrainingResult, train_malignancy

__all__ = ["Cohort", "TrainingResult", "train_malignancy", "write_report"]

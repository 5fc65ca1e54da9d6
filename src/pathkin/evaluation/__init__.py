"""Compare the methods on events that they were not fitted on."""

from pathkin.evaluation.report import Report
from pathkin.evaluation.runner import evaluate

__all__ = ["Report", "evaluate"]

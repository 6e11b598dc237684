"""`tfadv.evaluate`: the whole job, from files to a run folder."""

from tfadv.evaluation.flow import Evaluation, evaluate

__all__ = ["Evaluation", "evaluate"]

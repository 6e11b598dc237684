"""A perturbation that all samples share. It has a small loop of its own."""

from tfadv.engine.universal.fitting import fitted
from tfadv.engine.universal.scoring import Fitted, scored
from tfadv.engine.universal.shapes import patch_budget

__all__ = ["Fitted", "fitted", "patch_budget", "scored"]

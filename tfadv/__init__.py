"""Find out how easily a Keras classifier is fooled.

Names load on first use, so that TensorFlow is imported only when it is needed.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tfadv.errors import InputError
from tfadv.startup import import_tensorflow

if TYPE_CHECKING:
    from tfadv import attacks as attacks
    from tfadv import cli as cli
    from tfadv import data as data
    from tfadv import figures as figures
    from tfadv import folder as folder
    from tfadv import metrics as metrics
    from tfadv import models as models
    from tfadv import radio as radio
    from tfadv import random as random
    from tfadv import usercode as usercode
    from tfadv.attacks import BIM, FGSM, GCBIM, PGD, CarliniWagner, DeepFool, Noise
    from tfadv.classifier import Classifier
    from tfadv.encoding import Encoding, TableEncoding
    from tfadv.evaluation import evaluate
    from tfadv.result import Result
    from tfadv.running import run, sweep
    from tfadv.threat import Threat

__version__ = "0.1.0"
__all__ = [
    "BIM",
    "FGSM",
    "GCBIM",
    "PGD",
    "CarliniWagner",
    "DeepFool",
    "Noise",
    "Classifier",
    "Encoding",
    "InputError",
    "Result",
    "TableEncoding",
    "Threat",
    "evaluate",
    "run",
    "sweep",
]

_HOMES = {
    "attacks": ("BIM", "FGSM", "GCBIM", "PGD", "CarliniWagner", "DeepFool", "Noise"),
    "classifier": ("Classifier",),
    "encoding": ("Encoding", "TableEncoding"),
    "evaluation": ("evaluate",),
    "models": (),
    "random": (),
    "result": ("Result",),
    "running": ("run", "sweep"),
    "threat": ("Threat",),
}
_LIGHT = ("cli", "data", "figures", "folder", "metrics", "radio", "result", "threat", "usercode")


def __getattr__(name: str) -> Any:
    home = next((module for module, names in _HOMES.items() if name in names), name)
    if home not in (*_HOMES, *_LIGHT):
        raise AttributeError(f"module 'tfadv' has no attribute {name!r}")
    if home not in _LIGHT:
        import_tensorflow()
    module = importlib.import_module(f"tfadv.{home}")
    return module if home == name else getattr(module, name)


def __dir__() -> list[str]:
    return sorted({*__all__, *_HOMES, *_LIGHT})

"""Find out how easily a Keras classifier is fooled.

Names load on first use, so that TensorFlow is imported only when it is needed.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tfadv.errors import InputError
from tfadv.startup import import_tensorflow

if TYPE_CHECKING:
    from tfadv import attacks, data, figures, metrics, models, radio
    from tfadv.attacks import BIM, FGSM, GCBIM, PGD, CarliniWagner, DeepFool, Noise
    from tfadv.classifier import Classifier
    from tfadv.encoding import Encoding, TableEncoding
    from tfadv.evaluation import evaluate
    from tfadv.result import Result
    from tfadv.running import run, sweep
    from tfadv.threat import Threat

__version__ = "0.1.0"
__all__ = [
    *("BIM", "FGSM", "GCBIM", "PGD", "CarliniWagner", "DeepFool", "Noise"),
    *("Classifier", "Encoding", "InputError", "Result", "TableEncoding", "Threat"),
    *("attacks", "data", "evaluate", "figures", "metrics", "models", "radio", "run", "sweep"),
]

_HOMES = {
    "attacks": ("BIM", "FGSM", "GCBIM", "PGD", "CarliniWagner", "DeepFool", "Noise"),
    "classifier": ("Classifier",),
    "encoding": ("Encoding", "TableEncoding"),
    "evaluation": ("evaluate",),
    "result": ("Result",),
    "running": ("run", "sweep"),
    "threat": ("Threat",),
}
_WITHOUT_TENSORFLOW = ("data", "figures", "metrics", "radio", "result", "threat")


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'tfadv' has no attribute {name!r}")
    home = next((module for module, names in _HOMES.items() if name in names), name)
    if home not in _WITHOUT_TENSORFLOW:
        import_tensorflow()
    module = importlib.import_module(f"tfadv.{home}")
    return module if home == name else getattr(module, name)


def __dir__() -> list[str]:
    return sorted(__all__)

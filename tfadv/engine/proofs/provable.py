"""Whether a problem can be proved, and its model as the network that is bounded."""

import dataclasses
import threading
import weakref

import numpy as np

from tfadv.attacks import Auto, Method
from tfadv.classifier.traced import TracedModel
from tfadv.encoding import TableEncoding
from tfadv.engine.problem import Problem
from tfadv.graph import tuning
from tfadv.graph.program import Unsupported
from tfadv.proof.network import RECURRENT, Network
from tfadv.threat.choices import MOST_COMBINATIONS, combination_count

_SMALL = 2**17  # Weights. For a larger network, bounds cost more than the attacks that they save.
_FEW_COMBINATIONS = 256
_KNOWN: weakref.WeakKeyDictionary[TracedModel, Provable | str] = weakref.WeakKeyDictionary()
_BUILDING = threading.Lock()


@dataclasses.dataclass(frozen=True)
class Provable:
    """The network, and the value below which a margin is safe from the model's head."""

    network: Network
    enough: float


def why_no_proof(problem: Problem, attack: Method) -> str | None:
    """A sentence, where an attack would prove samples but cannot."""
    if not (isinstance(attack, Auto) and attack.proofs and problem.budgets.are_finite):
        return None
    own = provable(problem, attack.prove is not None)
    found = _with_categories(problem, attack, own) if problem.choices else own
    return f"Nothing is proved of this model: {found}." if isinstance(found, str) else None


def _with_categories(problem: Problem, auto: Auto, found: Provable | str) -> Provable | str | None:
    """Each combination is bounded in turn. Where no number changes, trying them is enough."""
    book = problem.threat.book
    assert book is not None
    count = combination_count(problem.choices)
    numbers = problem.allowed_numbers
    if count > MOST_COMBINATIONS:
        return f"its categories have {count:,} combinations"
    if not numbers.any():
        return None
    if any(problem.is_chosen[r.columns].any() and numbers[r.columns].any() for r in book.relations):
        return "a relation ties a category to a number"
    if count > _FEW_COMBINATIONS and auto.prove is None and not isinstance(found, str):
        return f"its categories have {count:,} combinations; see --prove"
    return found


def provable(problem: Problem, at_any_size: bool) -> Provable | str:
    """The problem's network, or why there is no proof."""
    model = problem.model
    if model.has_surrogate:
        return "it is attacked through a surrogate"
    if not isinstance(model, TracedModel) or model.is_opaque:
        return "it runs outside TensorFlow"
    if problem.threat.norm not in ("linf", "l2"):
        return "proofs are for L∞ and L2"
    if problem.target is not None and problem.benign is None:
        return "proofs are for attacks with no target"
    if problem.threat.random_channel:
        return "the channel is random"
    if model.is_random:
        return "it is random"
    sizes = model.batch_sizes
    if sizes.recurrent:
        return RECURRENT
    if not at_any_size and sizes.products:
        return "it has convolutions, for which bounds are tried only with --prove"
    if not at_any_size and (sizes.weight_count > _SMALL or sizes.widest > 2**12):
        return "it is too large for bounds to save time; see --prove"
    with _BUILDING:
        if model not in _KNOWN:
            try:
                _KNOWN[model] = _built(problem, model)
            except Unsupported as reason:
                _KNOWN[model] = str(reason)
        return _KNOWN[model]


def _built(problem: Problem, model: TracedModel) -> Provable:
    if isinstance(problem.encoding, TableEncoding):
        if isinstance(problem.classifier.model, tuple):
            raise Unsupported("it is an ensemble of a table's models")
        model = problem.without_encoding()  # Its cells are the input: one-hot ones never change.
    network = Network.of(tuning.frozen(model.logits, (1, *model.shape)))
    expected = model.numpy_logits(model.probe, len(model.probe))
    found = network(model.probe.reshape(len(expected), -1).astype(float))
    if not np.allclose(found, expected, atol=1e-3 * abs(expected).max() + 1e-6):
        raise Unsupported("its layers, as they were read, do not give its logits")
    return Provable(network, -model.head_noise)

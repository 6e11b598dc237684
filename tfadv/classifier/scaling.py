"""How a table's model names and scales its columns by itself, read from its parts."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfadv.classifier.scalers import centre_and_spread, is_scaler, is_transformer
from tfadv.graph.program import ordered

_RESHAPING = ("InputLayer", "Reshape", "Flatten")
_LOOKUPS = ("StringLookup", "IntegerLookup", "CategoryEncoding", "Hashing", "Embedding")
_DOMAINS: dict[object, float] = {np.log1p: -0.999, np.log: 1e-6, np.sqrt: 0.0}

Known = dict[int, tuple[float, float]]  # Some inputs' centres and spreads.


@dataclasses.dataclass(frozen=True)
class Scaling:
    """Each of the model's inputs becomes `(value - centre) / spread`.

    Attributes:
        centres: NaN where the model has none.
        spreads: NaN where the model has none, and 0 for an input that it takes for a category.
        names: Those of the inputs, where it knows them.
        by_column: Whether it takes whole columns, and deals with the nominal ones itself.
        keeps_missing: Whether it deals with missing cells itself.
        text: The positions of the inputs that it takes as text.
        lowest: For each input that it takes the logarithm or root of, its position and limit.
        integer: The names of those that it takes as integers.
        values: Each category that it knows, as text, after its input's position.
    """

    centres: tuple[float, ...]
    spreads: tuple[float, ...]
    names: tuple[str, ...] | None = None
    by_column: bool = False
    keeps_missing: bool = False
    text: tuple[int, ...] = ()
    lowest: tuple[tuple[int, float], ...] = ()
    integer: tuple[str, ...] = ()
    values: tuple[tuple[int, str], ...] = ()


def own_scaling(model: object, preprocess: Any) -> Scaling | None:
    if is_transformer(preprocess) and hasattr(preprocess, "n_features_in_"):
        return of_transformer(preprocess)
    if preprocess is not None:
        return None
    if inputs := named_inputs(model):
        return _of_named_inputs(model, inputs)
    known = _of_normalization(first_layer(model))
    return _scaling(known, len(known)) if known else None


def first_layer(model: object) -> Any:
    """The first layer that changes values, in any nested model."""
    layer = model
    while inner := getattr(layer, "layers", None):
        layer = next((each for each in inner if kind_of(each) not in _RESHAPING), None)
    return layer


def layers_of(model: object) -> list[Any]:
    """A Keras model's layers at any depth, each after those inside it, and last the model."""

    def inner(layer: Any) -> list[Any]:
        is_space = kind_of(layer) == "FeatureSpace"
        return list(layer.preprocessors.values() if is_space else getattr(layer, "layers", ()))

    return ordered(model, inner) if hasattr(model, "layers") else []


def kind_of(part: object) -> str:
    """A layer's class in either Keras, or that of a scikit-learn step."""
    return type(part).__name__


def named_inputs(model: Any) -> dict[str, Any]:
    """A Keras model's inputs by name, if each takes one value of a sample."""
    specs = getattr(model, "inputs", None)
    given = getattr(model, "input", None) if specs else None
    if not specs and kind_of(first := first_layer(model)) == "FeatureSpace":
        given = first.get_inputs()
    if not isinstance(given, dict):
        given = {spec.name: spec for spec in specs or ()}
    is_scalar = all(all(size == 1 for size in spec.shape[1:]) for spec in given.values())
    return dict(given) if len(given) > 1 and is_scalar else {}


def of_transformer(fitted: Any) -> Scaling:
    """For a scikit-learn transformer, or an estimator that may start with some."""
    count = fitted.n_features_in_
    known: Known = {}
    text = set[int]()
    lowest: dict[int, float] = {}
    categories = []
    for steps, columns in _branches(fitted, list(range(count))):
        first = next((step for step in steps if not kind_of(step).endswith("Imputer")), None)
        if (function := getattr(first, "func", None)) in _DOMAINS:
            lowest |= dict.fromkeys(columns, _DOMAINS[function])
        if is_scaler(first):
            known |= dict(zip(columns, zip(*centre_and_spread(first), strict=True), strict=False))
        for column, values in zip(columns, getattr(first, "categories_", ()), strict=False):
            known[column] = math.nan, 0.0
            categories += [
                (column, str(value)) for value in values if value == value and value is not None
            ]
            text |= {column} if any(isinstance(value, str) for value in values) else set()
    names = getattr(fitted, "feature_names_in_", None)
    is_whole = not is_scaler(fitted)
    return dataclasses.replace(
        _scaling(known, count),
        names=None if names is None else tuple(map(str, names)),
        by_column=is_whole
        and (bool(text) or hasattr(fitted, "transformers_") or hasattr(fitted, "steps")),
        keeps_missing=is_whole,
        text=tuple(sorted(text)),
        lowest=tuple(lowest.items()),
        values=tuple(categories),
    )


def steps_of(fitted: Any) -> list[Any]:
    """Those of a Pipeline, with any inner one's in its place."""
    if hasattr(fitted, "steps"):
        return [inner for _, step in fitted.steps for inner in steps_of(step)]
    return [] if fitted is None or fitted == "passthrough" else [fitted]


def parts_of(fitted: Any) -> Iterator[tuple[str, Any, list[int]]]:
    """A ColumnTransformer's parts that are used: name, transformer, and its columns' positions."""
    names = list(getattr(fitted, "feature_names_in_", ()))
    for name, part, chosen in fitted.transformers_:
        if isinstance(chosen, slice) and str in (type(chosen.start), type(chosen.stop)):
            start = None if chosen.start is None else names.index(chosen.start)
            chosen = slice(start, None if chosen.stop is None else names.index(chosen.stop) + 1)
        elif not isinstance(chosen, slice):
            listed = np.atleast_1d(chosen).tolist()
            chosen = [names.index(c) if isinstance(c, str) else c for c in listed]
        columns = np.arange(fitted.n_features_in_)[chosen].tolist()
        if columns and part != "drop":
            yield name, part, columns


def _branches(fitted: Any, columns: Sequence[int]) -> Iterator[tuple[list[Any], Sequence[int]]]:
    """The steps that each group of columns goes through."""
    steps = steps_of(getattr(fitted, "best_estimator_", fitted))
    if not (steps and hasattr(steps[0], "transformers_")):
        yield steps, columns
        return
    for _, part, own in parts_of(steps[0]):
        yield from _branches(part, [columns[i] for i in own])


def _of_named_inputs(model: Any, inputs: dict[str, Any]) -> Scaling:
    """Follow each input to its first layer, through those that only join or reshape."""
    sources = {spec.name: [i] for i, spec in enumerate(inputs.values())}
    first = first_layer(model)
    layers = getattr(model, "layers", [])
    consumers: list[tuple[Any, list[int]]] = []
    if kind_of(first) == "FeatureSpace":
        consumers = [(first.preprocessors[name], [i]) for i, name in enumerate(inputs)]
    for layer in layers if not consumers else ():
        tensors = tf.nest.flatten(layer.input)
        own = [i for tensor in tensors for i in sources.get(tensor.name, [-1])]
        if kind_of(layer) in (*_RESHAPING[1:], "Concatenate"):
            sources[layer.output.name] = own
        consumers.append((first_layer(layer), own))
    known: Known = {}
    values = []
    for layer, own in consumers:
        if kind_of(layer) in ("StringLookup", "IntegerLookup"):
            values += [(i, str(value)) for i in own for value in layer.get_vocabulary(False)]
        if kind_of(layer) in _LOOKUPS:
            known |= dict.fromkeys(own, (math.nan, 0.0))
        elif len(found := _of_normalization(layer)) == len(own):
            known |= dict(zip(own, found.values(), strict=True))
    types = {name: tf.as_dtype(spec.dtype) for name, spec in inputs.items()}
    known |= {i: (math.nan, 0.0) for i, dtype in enumerate(types.values()) if dtype == tf.string}
    return dataclasses.replace(
        _scaling(known, len(inputs)),
        names=tuple(inputs),
        by_column=True,
        text=tuple(i for i, dtype in enumerate(types.values()) if dtype == tf.string),
        integer=tuple(name for name, dtype in types.items() if dtype.is_integer),
        values=tuple(values),
    )


def _of_normalization(layer: Any) -> Known:
    if kind_of(layer) != "Normalization" or layer.invert or not layer.built:
        return {}
    spreads = np.maximum(np.sqrt(_floats(layer.variance)), keras.backend.epsilon())
    is_adapted = np.any(spreads != 1) or np.any(layer.mean)
    return dict(enumerate(zip(_floats(layer.mean), spreads, strict=True))) if is_adapted else {}


def _scaling(known: Known, count: int) -> Scaling:
    centres, spreads = zip(*(known.get(i, (math.nan, math.nan)) for i in range(count)), strict=True)
    return Scaling(_floats(centres), _floats(spreads))


def _floats(values: ArrayLike) -> tuple[float, ...]:
    return tuple(np.asarray(values, float).ravel().tolist())

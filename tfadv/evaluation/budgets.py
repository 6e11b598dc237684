"""Work out the threat and its budgets from the data and the user's options."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfadv import radio
from tfadv.api.run import check_budget
from tfadv.data.dataset import Dataset, is_integer, pixel_range
from tfadv.data.labels import positions
from tfadv.encoding import Encoding
from tfadv.errors import InputError
from tfadv.threat.threat import Threat

_SHARES = (0.003, 0.01, 0.03, 0.1, 0.3)
_GREY_LEVELS = (1, 2, 4, 8, 16)


@dataclasses.dataclass(frozen=True)
class Budgets:
    """A threat with no budget, and the rising budgets to try it at.

    Attributes:
        unit: "data", "scale" (each column's standard deviation), or "psr" or "pnr" in dB.
        columns: For a table, what each budget allows in each column's own units.
    """

    threat: Threat
    budgets: tuple[float, ...]
    unit: str
    columns: list[dict[str, Any]] | None = None

    def threats(self, data: Dataset, rows: NDArray[np.intp], x: NDArray[Any]) -> list[Threat]:
        """The threat at each budget to the rows `x`, whose numbers are `rows`."""
        threat = self.threat.select(rows, len(data), x.ndim)
        budgets: Sequence[Any] = self.budgets
        if self.unit in ("psr", "pnr"):
            reference = noise_power(data, rows, x) if self.unit == "pnr" else radio.power(x)
            budgets = [radio.budget(x, db, reference, threat.norm) for db in budgets]
        return [dataclasses.replace(threat, eps=eps) for eps in budgets]


def noise_power(data: Dataset, rows: NDArray[np.intp], x: NDArray[Any]) -> NDArray[Any] | None:
    if data.snr is None:
        return None
    return radio.noise_power(x, data.snr[rows], data.samples_per_symbol)


def plan(
    data: Dataset,
    encoding: Encoding,
    threat: Threat,
    given: Mapping[str, Sequence[Any]],
    columns: Mapping[str, Sequence[str]],
    notes: list[str],
) -> Budgets:
    """Complete `threat` for the data. `given` has the user's budgets under eps, psr and pnr."""
    given = {unit: values for unit, values in given.items() if len(values)}
    if len(given) > 1:
        raise InputError(f"Give budgets in one unit, not as {' and '.join(given)}.")
    sample = data.sample()
    values = encoding.values(sample)
    if data.columns is not None:
        threat = _for_table(data, encoding, threat, columns)
        unit = "scale"
        size = 1.0
    elif any(columns.values()):
        raise InputError(f"Columns can be named for a table only, and {data.source} is none.")
    else:
        unit = "data"
        size = float(np.std(values[np.isfinite(values)])) or 1.0
    pixels = None if data.columns else pixel_range(sample)
    if pixels and threat.bounds is None:
        threat = dataclasses.replace(threat, bounds=pixels)
        notes.append(f"The rows look like images, so examples stay within {pixels}; see --bounds.")
    if pixels == (0, 255) and is_integer(sample):
        threat = dataclasses.replace(threat, integer=True)

    if given.keys() & {"psr", "pnr"}:
        ((unit, levels),) = given.items()
        if threat.norm == "l0":
            raise InputError("An L0 budget counts values, so it cannot be given in dB.")
        if not radio.is_frames(sample) or (unit == "pnr" and data.snr is None):
            need = "I/Q frames" + " with their SNRs" * (unit == "pnr")
            raise InputError(f"A budget in dB needs {need}, which {data.source} does not hold.")
        return Budgets(threat, tuple(sorted(set(map(float, levels)))), unit)
    if given:
        budgets = sorted({float(Threat(threat.norm, eps).eps) for eps in given["eps"]})
    else:
        budgets = _sweep(
            threat, values[0].size, pixels, encoding, size, notes, table=unit == "scale"
        )
    for eps in budgets:
        check_budget(at_eps := dataclasses.replace(threat, eps=eps), sample, encoding)
        if threat.bounds is None:
            at_eps.check_budget(float(np.ptp(values)), grey_levels=False)
    own_units = (
        _own_units(data, encoding, threat, budgets)
        if unit == "scale" and threat.norm != "l0"
        else None
    )
    return Budgets(threat, tuple(budgets), unit, own_units)


def _sweep(
    threat: Threat,
    width: int,
    pixels: tuple[int, int] | None,
    encoding: Encoding,
    size: float,
    notes: list[str],
    table: bool,
) -> list[float]:
    if threat.norm == "l0":
        counts = sorted({float(math.ceil(share / 3 * width)) for share in _SHARES})
        notes.append(
            f"Picked the budgets {', '.join(f'{n:g}' for n in counts)}: 0.1% to 10% of a row."
        )
        return counts
    if pixels:
        budgets = [n * pixels[1] / 255 for n in _GREY_LEVELS]
        why = "1 to 16 grey levels"
    else:
        budgets = [float(f"{share * size:.2g}") for share in _SHARES]
        whose = "each column's standard deviation" if table else "the data's standard deviation"
        why = f"0.3% to 30% of {whose}" + f" ({size:.3g})" * (not table)
        if encoding.integer_range():
            budgets = sorted({float(math.ceil(eps)) for eps in budgets})
    if threat.norm == "l2":
        root = math.sqrt(width)
        budgets = [float(f"{eps * root:.2g}") for eps in budgets]
        why = f"{why}, as an RMS change"
    notes.append(f"Picked the budgets {', '.join(f'{eps:.3g}' for eps in budgets)}: {why}.")
    return budgets


def _table_sample(data: Dataset) -> NDArray[Any]:
    """Up to 20,000 evenly spaced rows, enough for each column's statistics."""
    return data.x[:: -(-len(data) // 20_000)]


def _for_table(
    data: Dataset, encoding: Encoding, threat: Threat, named: Mapping[str, Sequence[str]]
) -> Threat:
    """Measure each column in its standard deviation, under the model's own scaling."""
    columns = data.columns or ()
    names = [column.name for column in columns]
    frozen, integer = (
        np.isin(np.arange(len(names)), positions(named[key], names, f"--{key}", "columns"))
        for key in ("freeze", "integer")
    )
    table = _table_sample(data)
    features = np.ma.masked_array(encoding.encode(table), np.isnan(table))
    # A constant column has no spread to go by, but a model may still react to it.
    constant = np.ma.ptp(features, axis=0).filled(0) == 0
    level = np.maximum(abs(features).max(axis=0).filled(0), 1)
    return dataclasses.replace(
        threat,
        scale=np.where(constant, level, features.std(axis=0).filled(1)),
        mask=~frozen if threat.mask is None else ~frozen & (np.asarray(threat.mask) != 0),
        integer=integer | [column.integer for column in columns],
    )


def _own_units(
    data: Dataset, encoding: Encoding, threat: Threat, budgets: Sequence[float]
) -> list[dict[str, Any]]:
    """How far each budget lets each column rise from its median."""
    table = _table_sample(data)
    middle = np.median(encoding.values(table), axis=0)
    rises = [
        encoding.unscale(encoding.scale(middle) + e * np.asarray(threat.scale)) for e in budgets
    ]
    free = (encoding.movable(table) & np.asarray(threat.mask)).any(axis=0)
    if threat.rules:
        free &= ~threat.rules.book.frozen
    return [
        {"name": column.name, "median": middle[i], "change": [r[i] - middle[i] for r in rises]}
        for i, column in enumerate(data.columns or ())
        if free[i]
    ]

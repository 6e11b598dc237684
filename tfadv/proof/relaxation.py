"""One sample's network, reduced to the ReLUs that may be on or off. All else is linear there."""

import dataclasses
import itertools
from typing import NamedTuple

import numpy as np
from scipy import sparse

from tfadv.proof.activations import RELU
from tfadv.proof.crown import Bounds, one_hot
from tfadv.proof.domain import furthest
from tfadv.utils.arrays import Floats

_FIRST_RATES = 0.25, 0.05  # Adam's, for the lower lines' slopes and for the multipliers.


class Rows(NamedTuple):
    """Each is `on_delta @ delta + on_relus @ relus + constant`, give or take `error`."""

    on_delta: Floats
    on_relus: Floats
    constant: Floats
    error: Floats

    def take(self, which: np.ndarray | slice, sign: float = 1.0) -> Rows:
        *signed, error = (array[which] for array in self)
        on_delta, on_relus, constant = (sign * array for array in signed)
        return Rows(on_delta, on_relus, constant, error)


class Cases(NamedTuple):
    """Each takes some ReLUs to be on (1) or off (-1), and has its own settings for the bound."""

    row: np.ndarray
    sides: np.ndarray
    slopes: Floats  # Of each ReLU's lower line: α (Xu et al. 2021).
    multipliers: Floats  # Of each side's constraint: β (Wang et al. 2021).

    def take(self, which: np.ndarray | slice) -> Cases:
        return Cases(*(array[which] for array in self))


class Outcome(NamedTuple):
    highest: Floats
    cases: Cases
    looseness: Floats  # How much of the bound each ReLU's relaxation accounts for.
    delta: Floats


@dataclasses.dataclass
class Relaxation:
    """The open ReLUs' inputs, in groups that each read only those before, and the margins."""

    inputs: Rows
    margins: Rows
    groups: list[slice]
    lowest: Floats
    highest: Floats
    low: Floats
    high: Floats
    radius: Floats | None

    @classmethod
    def of(cls, bounds: Bounds, margins: Floats) -> Relaxation:
        """From the bounds of a single sample, and each margin's slopes on the logits."""
        last = len(bounds.low)
        units = [np.flatnonzero(bounds.unstable(number)[0]) for number in range(last)]
        starts = np.cumsum([0, *map(len, units)])

        def rows(number: int, slopes: Floats) -> Rows:
            count = slopes.shape[0]
            on_relus = np.zeros((2 * count, starts[-1]))

            def take_out(source: int, above: Floats) -> None:
                places = np.searchsorted(bounds.alive[source], units[source - 1])
                on_relus[:, starts[source - 1] : starts[source]] = above[:, places]
                above[:, places] = 0

            both = sparse.vstack([sparse.csr_array(slopes), -sparse.csr_array(slopes)])
            on_delta, constant = bounds.backward(
                number, np.zeros(2 * count, np.intp), both, take_out
            )
            on_delta *= bounds.domain.scale[:, bounds.alive[0]]
            most, least = constant[:count], -constant[count:]
            return Rows(on_delta[:count], on_relus[:count], (most + least) / 2, (most - least) / 2)

        on_margins = rows(last, margins)
        parts = [
            rows(k, one_hot(own, 1, bounds.low[k].shape[1]))
            for k, own in enumerate(units)
            if len(own)
        ]
        domain = bounds.domain
        return cls(
            inputs=Rows(*map(np.concatenate, zip(on_margins.take(slice(0)), *parts, strict=True))),
            margins=on_margins,
            groups=[slice(a, b) for a, b in itertools.pairwise(starts) if a < b],
            lowest=np.concatenate([[], *(bounds.low[k][0, own] for k, own in enumerate(units))]),
            highest=np.concatenate([[], *(bounds.high[k][0, own] for k, own in enumerate(units))]),
            low=domain.low[:, bounds.alive[0]],
            high=domain.high[:, bounds.alive[0]],
            radius=domain.radius,
        )

    def whole(self, count: int) -> Cases:
        """A case for each of so many rows, which takes nothing for granted."""
        sides = (self.lowest >= 0).astype(np.int8) - (self.highest <= 0) * (self.lowest < 0)
        slopes = np.tile((self.highest > -self.lowest).astype(float), (count, 1))
        return Cases(np.arange(count), np.tile(sides, (count, 1)), slopes, np.zeros_like(slopes))

    def tighten(self, steps: int) -> None:
        """Narrow each later ReLU's interval, with lower lines that are fitted to it alone."""
        for number, group in enumerate(self.groups[1:], 1):
            earlier = slice(group.start)
            inputs = self.inputs._replace(on_relus=self.inputs.on_relus[:, earlier])
            before = dataclasses.replace(
                self,
                inputs=inputs.take(earlier),
                groups=self.groups[:number],
                lowest=self.lowest[earlier],
                highest=self.highest[earlier],
            )
            for sign, ends in ((1, self.highest), (-1, self.lowest)):
                units = np.flatnonzero((self.lowest[group] < 0) & (self.highest[group] > 0))
                units += group.start
                found = before.optimised(inputs.take(units, sign), before.whole(len(units)), steps)
                ends[units] = sign * np.minimum(sign * ends[units], found.highest)

    def optimised(self, rows: Rows, cases: Cases, steps: int, enough: float = 0.0) -> Outcome:
        """Descend on each case's bound until it is below `enough`. Any settings give a true one."""
        outcome, gradients = self._bound(rows, cases)
        outcome = Outcome(
            outcome.highest, Cases(*map(np.copy, cases)), outcome.looseness, outcome.delta
        )
        places = np.arange(len(cases.row))
        moments = np.zeros((2, 2, *cases.slopes.shape))
        for step in range(1, steps + 1):
            if not (left := ~(outcome.highest[places] < enough)).all():
                places, cases = places[left], cases.take(left)
                gradients, moments = gradients[:, left], moments[:, :, left]
            if not len(places):
                break
            moments[0] += 0.3 * (gradients - moments[0])
            moments[1] += 0.1 * (gradients**2 - moments[1])
            move = moments[0] / (np.sqrt(moments[1] / (1 - 0.9**step)) + 1e-12) * 0.93**step
            reach = abs(rows.on_relus[cases.row]).max(axis=1, initial=0, keepdims=True)
            cases = cases._replace(
                slopes=np.clip(cases.slopes - _FIRST_RATES[0] * move[0], 0, 1),
                multipliers=np.maximum(cases.multipliers - _FIRST_RATES[1] * reach * move[1], 0),
            )
            new, gradients = self._bound(rows, cases)
            better = new.highest < outcome.highest[places]
            for kept, found in zip(_arrays(outcome), _arrays(new), strict=True):
                kept[places[better]] = found[better]
        return outcome

    def margins_at(self, delta: Floats) -> Floats:
        relus = np.zeros((len(delta), len(self.lowest)))
        sums = delta @ self.inputs.on_delta.T + self.inputs.constant
        for group in self.groups:
            relus[:, group] = np.maximum(sums[:, group] + relus @ self.inputs.on_relus[group].T, 0)
        return (
            delta @ self.margins.on_delta.T
            + relus @ self.margins.on_relus.T
            + self.margins.constant
        )

    def _bound(self, rows: Rows, cases: Cases) -> tuple[Outcome, Floats]:
        """Each case's bound, and its gradients for the slopes and for the multipliers."""
        inputs = self.inputs
        _, _, chord, rise = RELU.lines(self.lowest, self.highest)
        is_open = cases.sides == 0
        on_relus = rows.on_relus[cases.row]
        on_inputs = np.empty_like(on_relus)
        slopes = np.empty_like(on_relus)
        for group in reversed(self.groups):
            own = on_relus[:, group]
            line = np.where(own > 0, chord[group], cases.slopes[:, group])
            slopes[:, group] = np.where(is_open[:, group], line, cases.sides[:, group] > 0)
            on_inputs[:, group] = (
                own * slopes[:, group] + cases.multipliers[:, group] * cases.sides[:, group]
            )
            on_relus[:, : group.start] += (
                on_inputs[:, group] @ inputs.on_relus[group, : group.start]
            )
        offsets = (is_open & (on_relus > 0)) * rise
        on_delta = rows.on_delta[cases.row] + on_inputs @ inputs.on_delta
        highest, delta = furthest(on_delta, self.low, self.high, self.radius)
        highest += (rows.constant + rows.error)[cases.row] + np.einsum(
            "ij,ij->i", on_relus, offsets
        )
        highest += on_inputs @ inputs.constant + abs(on_inputs) @ inputs.error

        # The gradients are the ReLUs' inputs at the point that gives the bound.
        sums = delta @ inputs.on_delta.T + inputs.constant
        relus = np.zeros_like(sums)
        for group in self.groups:
            sums[:, group] += relus[:, : group.start] @ inputs.on_relus[group, : group.start].T
            relus[:, group] = slopes[:, group] * sums[:, group] + offsets[:, group]
        gradients = np.stack([is_open * np.minimum(on_relus, 0) * sums, cases.sides * sums])
        looseness = is_open * rise * (np.maximum(on_relus, 0) + 0.02 * abs(on_relus) + 1e-12)
        return Outcome(highest, cases, looseness, delta), gradients


def _arrays(outcome: Outcome) -> tuple[np.ndarray, ...]:
    cases = outcome.cases
    return outcome.highest, cases.slopes, cases.multipliers, outcome.looseness, outcome.delta

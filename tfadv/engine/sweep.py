"""One attack or suite at several budgets, with no work done twice."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from tfadv.attacks import Attack, Auto, Method, Universal
from tfadv.engine.auto import nearest_examples, over_the_channel
from tfadv.engine.categories import Categories
from tfadv.engine.runner import Runner
from tfadv.engine.shard import Shard
from tfadv.engine.universal import scored
from tfadv.result import Flags, Result, Sign
from tfadv.utils.arrays import Floats


def at_budgets(runner: Runner, shard: Shard, method: Method) -> Iterator[Result]:
    """A result for each of the shard's rising budgets.

    An example within one budget is within the next, so only samples that are still correct go on.
    A minimum-norm attack runs once, and each budget keeps the examples that fit it. Without early
    stopping, every sample spends each budget anew.
    """
    problem = runner.problem
    if isinstance(method, Universal):
        results = scored(runner, shard, method)
    elif problem.choices or problem.threat.has_amount.any():
        results = _one_by_one(runner, runner.predicted(shard), method)
    else:
        results = _together(runner, shard, method)
    if (book := shard.threat.book) is None:
        return results
    mask = np.not_equal(True if shard.threat.mask is None else shard.threat.mask, 0)
    movable = mask & problem.encoding.movable(shard.x)
    is_held = book.holds_back(np.asarray(shard.x, float), movable, problem.is_chosen)
    return (_untested(result, is_held & ~result.success) for result in results)


def _untested(result: Result, is_held: Flags) -> Result:
    """A row that was not free to change shows nothing about the model."""
    radius = result.proved_within
    return dataclasses.replace(
        result,
        masked=result.masked | is_held,
        signs=result.signs | is_held * np.uint16(Sign.HELD_BY_A_RULE),
        proved=result.proved & ~is_held,
        proved_within=None if radius is None else np.where(is_held, -np.inf, radius),
    )


def _one_by_one(runner: Runner, shard: Shard, method: Method) -> Iterator[Result]:
    """Where each budget has bounds of its own, or each row several versions."""

    def plain(some: Shard, method: Method) -> Result:
        return next(_together(runner, some, method))

    if isinstance(method, Auto) and method.prove:
        method = dataclasses.replace(method, prove=method.prove / shard.budgets.shape[1])
    result = None
    for budget in shard.budgets.T:
        index = np.arange(len(shard)) if result is None else np.flatnonzero(~result.success)
        some = dataclasses.replace(shard, budgets=budget[:, None])[index]
        if result is not None:
            result = dataclasses.replace(result.copy(), seconds=0.0)
        if len(index):
            has_choices = bool(runner.problem.choices)
            new = (
                Categories(runner, some, method, plain).run()
                if has_choices
                else plain(some, method)
            )
            result = result or dataclasses.replace(new, smallest=None)
            result.put(index, new)
            result.seconds = new.seconds
        assert result is not None
        yield result


def _together(runner: Runner, shard: Shard, method: Method) -> Iterator[Result]:
    first, *others = shard.budgets.T
    is_random = runner.problem.threat.random_channel is not None
    if isinstance(method, Auto) and is_random:
        yield from (over_the_channel(runner, shard, method, each) for each in shard.budgets.T)
        return
    if isinstance(method, Attack) and (is_random or not (method.minimises and others)):
        yield from _in_turn(runner, shard, method)
        return
    shard = runner.predicted(shard)
    if isinstance(method, Attack):
        nearest = runner.attack(shard, method, np.full_like(first, np.inf))
    else:
        assert isinstance(method, Auto)
        nearest = nearest_examples(runner, shard, method)
    for budget in shard.budgets.T:
        yield _within(budget, nearest, runner.unattacked(shard))
        nearest.seconds = 0.0  # The time counts once.


def _in_turn(runner: Runner, shard: Shard, attack: Attack) -> Iterator[Result]:
    first, *others = shard.budgets.T
    result = runner.attack(shard, attack, first)
    yield result
    shard = runner.predicted(shard, result.clean_prediction)
    for budget in others:
        index = np.flatnonzero(~result.success | (not runner.stops_early(attack)))
        result = result.copy()
        result.seconds = 0.0
        if len(index):
            new = runner.attack(shard[index], attack, budget[index])
            no_worse = new.success_share >= result.success_share[index]
            result.put(index[no_worse], new[no_worse])
            result.seconds = new.seconds
        yield result


def _within(budget: Floats, nearest: Result, clean: Result) -> Result:
    """The result at a budget: a sample whose example is farther away stays clean."""
    near = nearest.succeeds_within(budget) | (nearest.distance <= budget)
    clean.put(near, nearest[near])
    radius = nearest.proved_within
    proved = ~clean.success & (radius is not None and budget <= radius)
    return dataclasses.replace(
        clean,
        proved=proved,
        proved_within=radius,
        masked=nearest.masked & ~clean.success & ~proved,
        steps=nearest.steps,
        seconds=nearest.seconds,
        smallest=nearest.nearest,
        found_by=None if nearest.found_by is None else np.where(near, nearest.found_by, ""),
        signs=nearest.signs * ~proved,
    )

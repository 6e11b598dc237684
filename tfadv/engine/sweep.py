"""One attack or suite at several budgets, with no work done twice."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tfadv.attacks import Auto
from tfadv.engine.auto import worst_case
from tfadv.engine.runner import Runner, Shard
from tfadv.result import Result
from tfadv.threat.threat import Threat


def at_budgets(
    job: Runner, shard: Shard, attack: Any, threats: Sequence[Threat]
) -> Iterator[Result]:
    """A result for each threat, in order of rising budget.

    An example within one budget is within the next, so only samples that still stand go on. A
    minimum-norm attack runs once, and each budget keeps the examples that fit it. Without
    early stopping, every sample spends each budget anew.
    """
    found = None
    if isinstance(attack, Auto):
        found = worst_case(job, shard, attack, threats)
    elif attack.minimises and len(threats) > 1:
        found = job.attack(shard, attack, dataclasses.replace(threats[0], eps=None))
    if found is not None:
        for threat in threats:
            yield found.within(threat.eps)
            found = dataclasses.replace(found, seconds=0.0)  # The time counts once.
        return
    result = job.attack(shard, attack, threats[0])
    yield result
    shard = dataclasses.replace(shard, clean=result.clean_prediction)
    for threat in threats[1:]:
        rows = np.flatnonzero(~result.success | (not job.stops_early(attack)))
        result = dataclasses.replace(result[np.arange(len(result))], seconds=0.0)
        if len(rows):
            part = job.attack(shard[rows], attack, threat.select(rows, len(result), shard.x.ndim))
            no_worse = part.success | ~result.success[rows]
            result.put(rows[no_worse], part[no_worse])
            result = dataclasses.replace(result, seconds=part.seconds)
        yield result

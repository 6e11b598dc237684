"""`Auto` under a random channel, where each sample takes every step and the verdict is a rate."""

import dataclasses
import time

import numpy as np

from tfadv.attacks import Attack, Auto, Noise, Square
from tfadv.attacks.climb import WholeClimb
from tfadv.classifier.model import Access
from tfadv.engine.auto.nearest import nearest_examples
from tfadv.engine.channel_judge import ChannelJudge
from tfadv.engine.runner import Runner
from tfadv.engine.shard import Shard
from tfadv.result import Result, Sign
from tfadv.threat.constraints import Constraints
from tfadv.utils.arrays import Floats


def over_the_channel(runner: Runner, shard: Shard, auto: Auto, budget: Floats) -> Result:
    """The best of a search over the draws, of noise, and of Auto's example with no channel.

    That last search also tests the gradient. Where it is not sound, the sample is untested.
    """
    began = time.perf_counter()
    problem = runner.problem
    shard = runner.predicted(shard)
    direct = runner.without_random_channel()
    threat = direct.problem.threat
    alone = dataclasses.replace(
        shard,
        budgets=budget[:, None],
        threat=dataclasses.replace(shard.threat, channel=threat.channel),
    )
    plain = nearest_examples(direct, alone, dataclasses.replace(auto, proofs=False, prove=None))

    result = runner.unattacked(shard)
    result.found_by = np.full(len(shard), "no channel", "U16")
    constraints = Constraints(shard.x, shard.threat, budget, problem.encoding)
    judge = ChannelJudge(problem, shard, constraints, result, runner.batch_size, runner.seed)
    judge.offer(np.arange(len(shard)), plain.adversarial)
    access = problem.model.access(direct.batch_size)
    for name, attack in _searches(auto, access, problem.draws).items():
        if len(index := np.flatnonzero(~result.success)) and threat.norm in attack.norms:
            found = runner.attack(shard[index], attack, budget[index])
            result.found_by[index[judge.offer(index, found.adversarial)]] = name
            result.steps[index] += problem.draws * found.steps
    result.steps += plain.steps
    result.signs |= plain.signs if access is Access.GRADIENTS else np.uint8(Sign.FEW_QUERIES)
    judge.finish()
    result.masked = (result.signs != 0) & (result.robust_share > 0)
    result.seconds = time.perf_counter() - began
    return result


def _searches(auto: Auto, access: Access, draws: int) -> dict[str, Attack]:
    if access is Access.GRADIENTS:
        climb = WholeClimb(steps=max(auto.steps * 3 // 10, 3), restarts=auto.restarts)
        return {"gradient": climb, "noise": Noise()}
    return {"square": Square(steps=max(auto.queries // draws, 1)), "noise": Noise()}

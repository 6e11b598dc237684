"""What a radio example's perturbation looks like, and what it costs the intended receiver."""

import numpy as np

from tfadv import radio
from tfadv.data.synthetic.receiver import reception
from tfadv.engine.channel_judge import draw
from tfadv.engine.runner import Runner
from tfadv.engine.shard import Shard
from tfadv.result import Result
from tfadv.storage.checkpoints import Arrays


def measured(runner: Runner, shard: Shard, result: Result, band: radio.Band) -> Arrays:
    """The receiver's figures are for one draw of any channel, with and without the perturbation."""
    found = radio.measure(result) | {"out_of_band": radio.out_of_band(result, band)}
    if shard.sent is None:
        return found
    encoding = runner.problem.encoding
    channel = runner.problem.threat.random_channel
    for prefix, x in (("clean_", result.original), ("", result.adversarial)):
        if channel is not None:
            origin = encoding.encode(result.original)
            x = draw(channel, origin, encoding.encode(x), shard.index, runner.seed)
        found |= {
            prefix + name: values for name, values in reception(np.asarray(x), shard.sent).items()
        }
    return found

"""Settle a margin exactly, as a mixed-integer program for HiGHS (after Tjeng et al. 2019)."""

from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse

from tfadv.proof.relaxation import Relaxation
from tfadv.result import Flags
from tfadv.utils.arrays import Floats

_TOLERANCE = 1e-4  # A hundred times HiGHS's own.
_OUT_OF_TIME = 1
_INFEASIBLE = 2


class Limits(NamedTuple):
    """What the rules add: `lowest <= weights @ delta <= highest`, and each integer value's step."""

    weights: Floats
    lowest: Floats
    highest: Floats
    steps: Floats  # In `delta`; 0 where a value need not be an integer.

    @property
    def are_any(self) -> bool:
        return bool(len(self.weights) or self.steps.any())


class Solution(NamedTuple):
    is_proved: bool
    example: Floats | None  # A `delta` to try.
    is_final: bool  # Whether more time would change nothing.


def solve(
    relaxation: Relaxation, margin: int, limits: Limits, enough: float, seconds: float
) -> Solution:
    """Find out whether the margin stays below `enough`.

    The variables are the values' changes, and each open ReLU's input, output and side.
    """
    inputs = relaxation.inputs
    margins = relaxation.margins
    lowest = np.minimum(relaxation.lowest, 0)
    highest = np.maximum(relaxation.highest, 0)
    is_integer: Flags = limits.steps > 0
    unit = np.where(
        is_integer, limits.steps, np.maximum(relaxation.high[0] - relaxation.low[0], 1e-300)
    )
    count = len(lowest)
    ones = np.ones(count)
    eye = sparse.eye_array(count)
    objective = np.r_[margins.on_delta[margin] * unit, 0 * ones, margins.on_relus[margin], 0 * ones]
    least = enough - _TOLERANCE - margins.constant[margin] - margins.error[margin]
    slack = inputs.error + 1e-6
    relus = sparse.block_array(
        [
            [
                sparse.csr_array(-inputs.on_delta * unit),
                eye,
                sparse.csr_array(-inputs.on_relus),
                None,
            ],
            [None, -eye, eye, None],
            [None, -eye, eye, sparse.diags_array(-lowest)],
            [None, None, eye, sparse.diags_array(-highest)],
        ]
    )
    rules = np.c_[limits.weights * unit, np.zeros((len(limits.weights), 3 * count))]
    # HiGHS drops the entries of a matrix that are tiny, so what they could add is allowed for.
    reach = np.r_[
        np.maximum(-relaxation.low[0], relaxation.high[0]) / unit, highest - lowest, highest, ones
    ]
    matrix = sparse.vstack(
        [relus, sparse.csr_array(rules), sparse.csr_array(objective[None])], "csr"
    )
    tiny = abs(matrix)
    tiny.data[tiny.data > 1e-8] = 0
    lost = tiny @ reach
    found = optimize.milp(
        -objective,
        constraints=optimize.LinearConstraint(
            matrix,
            np.r_[
                inputs.constant - slack,
                0 * ones,
                -np.inf * ones,
                -np.inf * ones,
                limits.lowest,
                least,
            ]
            - lost,
            np.r_[inputs.constant + slack, np.inf * ones, -lowest, 0 * ones, limits.highest, np.inf]
            + lost,
        ),
        integrality=np.r_[is_integer, 0 * ones, 0 * ones, ones],
        bounds=optimize.Bounds(
            np.r_[relaxation.low[0] / unit, relaxation.lowest - 1e-6, 0 * ones, 0 * ones],
            np.r_[relaxation.high[0] / unit, relaxation.highest + 1e-6, highest, ones],
        ),
        options={"time_limit": max(seconds, 1e-3)},
    )
    example = None if found.x is None else found.x[: len(unit)] * unit
    # SciPy gives a faulty model the same status as an infeasible one.
    is_proved = found.status == _INFEASIBLE and "is infeasible" in found.message
    return Solution(is_proved, example, found.status != _OUT_OF_TIME)

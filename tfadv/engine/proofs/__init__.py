"""Proofs about a problem's samples."""

from tfadv.attacks import Auto, Method
from tfadv.engine.judge import Judge
from tfadv.engine.problem import Problem
from tfadv.engine.proofs.provable import provable
from tfadv.engine.proofs.prover import Prover

__all__ = ["prover_for", "why_no_proof"]


def prover_for(judge: Judge, at_any_size: bool) -> Prover | None:
    found = provable(judge.problem, at_any_size)
    return None if isinstance(found, str) else Prover(found, judge)


def why_no_proof(problem: Problem, attack: Method) -> str | None:
    """A sentence, where an attack would prove samples but cannot."""
    if not (isinstance(attack, Auto) and attack.proofs and problem.budgets.are_finite):
        return None
    found = provable(problem, attack.prove is not None)
    return f"Nothing is proved: {found}." if isinstance(found, str) else None

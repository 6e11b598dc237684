"""Proofs about a problem's samples."""

from tfadv.engine.proofs.provable import why_no_proof
from tfadv.engine.proofs.prover import prover_for

__all__ = ["prover_for", "why_no_proof"]

"""Prove that no example exists: linear bounds first, then branching and a solver."""

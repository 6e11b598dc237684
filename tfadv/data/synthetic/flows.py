"""A generated table of flow features, in the size and class shares of the Moore set."""

import numpy as np

from tfadv.data.dataset import Column, Dataset

CLASSES = (
    *("WWW", "MAIL", "FTP-CONTROL", "FTP-PASV", "ATTACK", "P2P", "DATABASE", "FTP-DATA"),
    *("MULTIMEDIA", "SERVICES", "INTERACTIVE", "GAMES"),
)
_SHARES = np.array([870, 60, 9, 8, 6, 7, 8, 16, 3, 7, 3, 3]) / 1000
_FACTORS = 12


def generate_flows(rows: int, seed: int = 0, *, columns: int = 248) -> Dataset:
    """Generate heavy-tailed, correlated features with 1% of the cells missing. 87% are WWW.

    The numbers are log-normal, and say nothing about real traffic. Every seed draws from the same
    distribution.

    >>> generate_flows(100).x.shape
    (100, 248)
    """
    world = np.random.default_rng(2003)
    rng = np.random.default_rng(seed)
    centres = world.normal(0, 1.2, (len(CLASSES), _FACTORS))
    loadings = world.normal(0, 0.25, (_FACTORS, columns))
    levels = world.uniform(0, 10, columns)
    y = rng.choice(len(CLASSES), rows, p=_SHARES)
    factors = centres[y] + rng.normal(size=(rows, _FACTORS))
    x = np.exp(factors @ loadings + levels + rng.normal(0, 0.3, (rows, columns))).round(3)
    x[rng.random(x.shape) < 0.01] = np.nan
    names = tuple(Column(f"feature{i + 1}") for i in range(columns))
    return Dataset(
        x=x,
        y=y,
        classes=CLASSES,
        kind="table",
        columns=names,
        label="class",
        source="generated flows",
    )

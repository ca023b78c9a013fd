"""Rows that are hard to rank, and the order that `argtopk` gives them."""

import numpy as np


def hard_rows(length):
    """Ties, both zeros, NaNs of both signs, masks, and each order."""
    generator = np.random.default_rng(length)
    x = generator.integers(-3, 3, (8, length)).astype(float)
    x[1] = generator.choice([0.0, -0.0], length)
    x[2, generator.integers(0, length, 4)] = [np.inf, np.nan, -np.nan, -np.inf]
    x[3], x[4] = -np.inf, np.nan
    x[5], x[6] = np.arange(length) / 8, -np.arange(length) / 8
    x[7, generator.random(length) < 0.97] = -np.inf
    return x


def best_first(x):
    return np.lexsort((-np.nan_to_num(x, posinf=np.inf, neginf=-np.inf), ~np.isnan(x)))

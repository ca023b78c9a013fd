"""Attention in plain NumPy, and data for it."""

import numpy as np


def eighths(*shape, seed=0):
    """Numbers that every dtype here holds."""
    return np.random.default_rng([seed, *shape]).integers(-8, 9, shape) / 8


def attend(scores, values):
    """A row with no live key gives zeros, and a value that no row weighs counts for nothing."""
    top = scores.max(-1, keepdims=True)
    weights = np.exp(scores - np.where(np.isinf(top), 0, top))
    values = np.where((scores > -np.inf).reshape(-1, len(values)).any(0)[:, None], values, 0)
    return weights @ values / np.maximum(weights.sum(-1, keepdims=True), 1)

"""The parts of attention, as a user would write them out."""

import numpy as np


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def distance(s):
    return np.arange(s.shape[-2])[:, None] - np.arange(s.shape[-1])

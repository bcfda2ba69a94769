"""What a drawn function finds among its globals."""

import numpy as np


def whole(x):
    """Sums of these, and of their products, are exact in any order."""
    return np.rint(np.clip(x, -5, 5))


def gaussian(z):
    return whole(z.real) + 1j * whole(z.imag)


def tame(x):
    return np.clip(x, -3, 3)


def first_above(values, level):
    for value in values:
        if value > level:
            return value
    return level


def relax(values, rate):
    for i in range(1, len(values)):
        values[i] += rate * min(max(values[i - 1] - values[i], -values[i]), values[i - 1])


def circular(u, v):
    """The convolution of whole numbers is whole, so rounding takes the transforms' error away."""
    spectrum = np.fft.rfft(u.astype(float)) * np.fft.rfft(v.astype(float))
    return np.rint(np.fft.irfft(spectrum, len(u))).astype(u.dtype)


def regular(u, v):
    """A matrix of whole numbers, whose diagonal dominates and so keeps it well conditioned."""
    return whole(u[:, None] - v) + 8 * len(u) * np.eye(len(u), dtype=u.dtype)


def round_trip(matrix, v):
    """It is `v` again, if that is whole."""
    return np.rint(np.linalg.solve(matrix, matrix @ v))


def softmax(x, axis):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


class Model:
    """What `self` is."""

    def __init__(self, velocity, layers, total, seed):
        self.velocity, self.layers, self.total = velocity, layers, total
        self.count, self.log, self.table = 0, [], {"low": -total}
        self.note, self.notes = "none", []
        self.rng = np.random.default_rng(seed)

    @property
    def half(self):
        return self.total * 0.5

    def record(self, value):
        self.count += 1
        if value < self.table["low"]:
            self.table["low"] = value

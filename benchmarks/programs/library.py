"""The programs that use NumPy's wider library: masks, sorts, FFTs, linear algebra and draws."""

from __future__ import annotations

from typing import Any

import numpy as np

from benchmarks.programs.table import program


@program(
    "library",
    lambda r: (r.standard_normal((60_000, 8)), r.standard_normal((12, 8)), 8),
    small=lambda r: (r.standard_normal((50, 3)), r.standard_normal((12, 3)), 3),
)
def k_means(points: Any, centres: Any, rounds: int) -> Any:
    for _ in range(rounds):
        nearest = ((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2).argmin(axis=1)
        for k in range(len(centres)):
            members = points[nearest == k]
            if len(members):
                centres[k] = members.sum(axis=0) / len(members)
    return nearest


@program(
    "library",
    lambda r: (r.binomial(255, 0.3, (1200, 1600)).astype(np.uint8),),
    small=lambda r: (r.binomial(255, 0.3, (9, 11)).astype(np.uint8),),
)
def equalise(image: Any) -> Any:
    counts, edges = np.histogram(image.ravel(), 64, (0, 256))
    share = np.cumsum(counts) / image.size
    return np.interp(image.ravel(), edges[1:], 255 * share).reshape(image.shape)


@program(
    "library",
    lambda r: (r.standard_normal(200_000), 9),
    small=lambda r: (r.standard_normal(100), 5),
)
def despike(signal: Any, width: int) -> Any:
    windows = np.lib.stride_tricks.sliding_window_view(signal, width)
    middle = np.median(windows, axis=1)
    centre = signal[width // 2 : len(signal) - width // 2]
    return np.where(np.abs(centre - middle) > np.percentile(np.abs(signal), 95), middle, centre)


@program(
    "library",
    lambda r: (r.standard_normal((300, 64), "f4"), r.standard_normal((20_000, 64), "f4"), 10),
    small=lambda r: (r.standard_normal((5, 8), "f4"), r.standard_normal((70, 8), "f4"), 3),
)
def nearest_scores(queries: Any, items: Any, k: int) -> Any:
    scores = queries @ items.T
    return np.sort(scores, axis=1)[:, -k:]


@program(
    "library",
    lambda r: (np.exp(-(np.linspace(-16, 16, 4096) ** 2)).astype(complex), 0.002, 300),
    small=lambda r: (np.exp(-(np.linspace(-4, 4, 64) ** 2)).astype(complex), 0.002, 12),
)
def split_step(wave: Any, dt: float, steps: int) -> Any:
    drift = np.exp(-0.5j * dt * (2 * np.pi * np.fft.fftfreq(len(wave), 32 / len(wave))) ** 2)
    for _ in range(steps):
        wave = wave * np.exp(1j * dt * np.abs(wave) ** 2)
        wave = np.fft.ifft(drift * np.fft.fft(wave))
    return wave


@program(
    "library",
    lambda r: (r.standard_normal((5000, 2)), np.eye(4) + 0.1 * np.eye(4, k=2), np.eye(2, 4)),
    small=lambda r: (r.standard_normal((20, 2)), np.eye(4) + 0.1 * np.eye(4, k=2), np.eye(2, 4)),
)
def kalman(observations: Any, move: Any, see: Any) -> Any:
    mean, cov, track = np.zeros(4), np.eye(4), np.empty((len(observations), 4))
    for t, observed in enumerate(observations):
        mean, cov = move @ mean, move @ cov @ move.T + 0.01 * np.eye(4)
        gain = np.linalg.solve(see @ cov @ see.T + np.eye(2), see @ cov).T
        mean = mean + gain @ (observed - see @ mean)
        cov = cov - gain @ see @ cov
        track[t] = mean
    return track


@program(
    "library",
    lambda r: (np.random.default_rng(3), 40_000, 100),
    small=lambda r: (np.random.default_rng(3), 50, 12),
)
def asian_option(rng: np.random.Generator, paths: int, steps: int) -> Any:
    price, total = np.full(paths, 100.0), np.zeros(paths)
    for _ in range(steps):
        price *= np.exp(0.0003 + 0.02 * rng.standard_normal(paths))
        total += price
    return np.maximum(total / steps - 100, 0).mean()


@program(
    "library",
    lambda r: (np.where(r.random((4000, 500)) < 0.1, np.nan, r.random((4000, 500))),),
    small=lambda r: (np.where(r.random((40, 7)) < 0.1, np.nan, r.random((40, 7))),),
)
def fill_and_score(table: Any) -> Any:
    mean, spread = np.nanmean(table, axis=0), np.nanstd(table, axis=0)
    return (np.where(np.isnan(table), mean, table) - mean) / spread

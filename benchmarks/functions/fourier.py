"""`np.fft`."""

from __future__ import annotations

import numpy as np

from benchmarks.functions import Case
from benchmarks.programs.table import Make


def _real(*shape: int, dtype: str = "f8") -> Make:
    return lambda r: (r.standard_normal(shape).astype(dtype),)


def _complex(*shape: int) -> Make:
    return lambda r: (r.standard_normal(shape) + 1j * r.standard_normal(shape),)


CASES = {
    "fft": Case(lambda z: np.fft.fft(z), _complex(1 << 14)),
    "fft_of_rows": Case(lambda z: np.fft.fft(z), _complex(500, 256)),
    "fft_of_short_rows": Case(lambda z: np.fft.fft(z), _complex(10_000, 8)),
    "fft_of_prime": Case(lambda z: np.fft.fft(z), _complex(10_007)),
    "fft_of_prime_rows": Case(lambda z: np.fft.fft(z), _complex(200, 127)),
    "fft_padded": Case(lambda x: np.fft.fft(x, 1 << 14), _real(10_000)),
    "ifft": Case(lambda z: np.fft.ifft(z), _complex(44_100)),
    "rfft": Case(lambda x: np.fft.rfft(x), _real(48_000)),
    "rfft_of_rows": Case(lambda x: np.fft.rfft(x), _real(300, 512, dtype="f4")),
    "rfft_of_odd_rows": Case(lambda x: np.fft.rfft(x), _real(300, 375)),
    "irfft": Case(lambda z: np.fft.irfft(z), _complex(24_001)),
    "irfft_of_rows": Case(lambda z: np.fft.irfft(z), _complex(300, 257)),
    "hfft": Case(lambda z: np.fft.hfft(z), _complex(8193)),
    "ihfft": Case(lambda x: np.fft.ihfft(x), _real(1 << 14)),
    "fft2": Case(lambda z: np.fft.fft2(z), _complex(256, 256)),
    "ifft2": Case(lambda z: np.fft.ifft2(z), _complex(240, 320)),
    "rfft2": Case(lambda x: np.fft.rfft2(x), _real(480, 640)),
    "irfft2": Case(lambda z: np.fft.irfft2(z), _complex(256, 129)),
    "fftn": Case(lambda z: np.fft.fftn(z), _complex(32, 32, 32)),
    "ifftn": Case(lambda z: np.fft.ifftn(z), _complex(20, 30, 40)),
    "rfftn": Case(lambda x: np.fft.rfftn(x), _real(64, 64, 64)),
    "irfftn": Case(lambda z: np.fft.irfftn(z), _complex(32, 32, 17)),
    "fftshift": Case(lambda z: np.fft.fftshift(z), _complex(512, 512)),
    "ifftshift": Case(lambda x: np.fft.ifftshift(x), _real(300_001)),
    "fftfreq": Case(lambda x: np.fft.fftfreq(len(x), 0.01), _real(100_000)),
    "rfftfreq": Case(lambda x: np.fft.rfftfreq(len(x), 0.01), _real(200_000)),
}

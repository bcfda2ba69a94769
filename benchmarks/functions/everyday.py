"""Everyday expressions, large and tiny, of the kinds that NumPy does with little or no work."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.functions import Case

_Maker = Callable[[np.random.Generator], Any]

_SLACK = 3e-6
_M = 1_000_000


def _floats(*shape: int, dtype: Any = np.float64) -> _Maker:
    return lambda rng: rng.random(shape, dtype)


def _singles(*shape: int) -> _Maker:
    return _floats(*shape, dtype=np.float32)


def _fortran(*shape: int) -> _Maker:
    return lambda rng: np.asfortranarray(rng.random(shape))


def _integers(high: int, *shape: int, dtype: Any = np.int64) -> _Maker:
    return lambda rng: rng.integers(0, high, shape, dtype)


def _bytes(*shape: int) -> _Maker:
    return _integers(256, *shape, dtype=np.uint8)


def _flags(share: float, *shape: int) -> _Maker:
    return lambda rng: rng.random(shape, np.float32) < share


def _rising(length: int, strays: int = 0) -> _Maker:
    return lambda rng: np.append(np.sort(rng.random(length)), rng.random(strays))


def _case(function: Callable[..., Any], *arguments: _Maker | float) -> Case:
    return Case(
        function, lambda rng: tuple(x(rng) if callable(x) else x for x in arguments), slack=_SLACK
    )


def _descend_rows(w: Any, i: Any, d: Any) -> None:
    w[i] -= 0.1 * d


def _increment(a: Any, i: Any) -> None:
    a[i] += 1


def _increment_diagonal(a: Any, i: Any) -> None:
    a[i, i] += 1


def _swap_rows(a: Any) -> None:
    a[[0, 1]] = a[[1, 0]]


def _swap_columns(a: Any, i: int, j: int) -> None:
    a[:, [i, j]] = a[:, [j, i]]


def _swap_elements(a: Any, i: int, j: int) -> None:
    a[i], a[j] = a[j], a[i]


def _copy_borders(a: Any) -> None:
    a[0] = a[1]
    a[-1] = a[-2]
    a[:, 0] = a[:, 1]
    a[:, -1] = a[:, -2]


def _shift_right(a: Any) -> None:
    a[1:] = a[:-1]


def _push(history: Any, row: Any) -> None:
    history[:-1] = history[1:]
    history[-1] = row


def _set_row(a: Any, i: int, row: Any) -> None:
    a[i] = row


def _clear_column(a: Any, j: int) -> None:
    a[:, j] = 0


def _eliminate(a: Any, i: int, j: int) -> None:
    a[i] -= a[i, j] / a[j, j] * a[j]


def _paste(image: Any, patch: Any, y: int, x: int) -> None:
    image[y : y + 32, x : x + 32] = patch


def _rectify(a: Any) -> None:
    a[a < 0.5] = 0


def _learn(q: Any, state: int, action: int, reward: float, following: int) -> None:
    q[state, action] += 0.1 * (reward + 0.9 * q[following].max() - q[state, action])


def _add_in_place(a: Any, b: Any) -> None:
    a += b


def _sort_row(a: Any, i: int) -> None:
    a[i].sort()


def _set_byte(a: Any, i: int) -> None:
    a.view(np.uint8)[i] = 3


def _one_hot(labels: Any) -> Any:
    out = np.zeros((len(labels), 1000), np.float32)
    out[np.arange(len(labels)), labels] = 1
    return out


def _impulse(i: int) -> Any:
    out = np.zeros(8 * _M)
    out[i] = 1
    return out


_SQUARE, _VECTOR, _TINY = _floats(2048, 2048), _floats(_M), _floats(8)
_MATRIX, _COLUMNS = _floats(1000, 1000), _fortran(1000, 1000)
_PHOTO, _GREY = _bytes(1080, 1920, 3), _bytes(1080, 1920)
_WHOLE, _HALF_TRUE = _integers(1000, _M), _flags(0.5, 4 * _M)

_INDEXING = {
    "element": _case(lambda a, i, j: a[i, j], _SQUARE, 5, 7),
    "ends": _case(lambda a: a[-1] - a[0], _VECTOR),
    "take": _case(lambda a, i: a[i], _VECTOR, _integers(_M, 100_000)),
    "take_tiny": _case(lambda a, i: a[i], _floats(100), _integers(100, 8)),
    "take_rows": _case(lambda w, i: w[i], _singles(50_000, 256), _integers(50_000, 512)),
    "take_columns": _case(lambda a: a[:, [0, 5, 9]], _floats(100_000, 10)),
    "take_labels": _case(
        lambda p, y: p[np.arange(len(y)), y], _singles(4096, 1000), _integers(1000, 4096)
    ),
    "take_block": _case(lambda a, i: a[np.ix_(i, i)], _SQUARE, _integers(2048, 200)),
    "column_sum": _case(lambda a: a[:, 3].sum(), _SQUARE),
    "every_other": _case(lambda a: a[::2].copy(), _VECTOR),
    "reversed_copy": _case(lambda a: a[::-1].copy(), _VECTOR),
    "trace": _case(lambda a: np.trace(a), _SQUARE),
    "select_rows": _case(lambda a: a[a[:, 0] > 0.9], _floats(100_000, 8)),
    "select_nearly_all": _case(lambda a, m: a[m], _VECTOR, _flags(0.9999, _M)),
}

_VIEWS = {
    "transpose": _case(lambda a: a.T, _SQUARE),
    "flat": _case(lambda a: a.reshape(-1), _SQUARE),
    "ravel": _case(lambda a: a.ravel(), _SQUARE),
    "row": _case(lambda a, i: a[i], _SQUARE, 5),
    "interior": _case(lambda a: a[1:-1, 1:-1], _SQUARE),
    "window": _case(lambda a, i, n: a[i : i + n], _VECTOR, 1000, 500_000),
    "new_axis": _case(lambda a: a[:, None], _VECTOR),
    "halves": _case(lambda a: (a[: len(a) // 2], a[len(a) // 2 :]), _VECTOR),
    "heads": _case(lambda x: x.reshape(8, 512, 12, 64).swapaxes(1, 2), _singles(8, 512, 768)),
    "diagonal": _case(lambda a: np.diagonal(a), _SQUARE),
    "as_it_is": _case(lambda a: np.asarray(a, np.float64), _SQUARE),
}

_UPDATES = {
    "descend_rows": _case(
        _descend_rows, _floats(100_000, 128), _integers(100_000, 64), _floats(64, 128)
    ),
    "increment": _case(_increment, _floats(8 * _M), 12345),
    "increment_tiny": _case(_increment, _integers(9, 10), 3),
    "increment_diagonal": _case(_increment_diagonal, _SQUARE, lambda _: np.arange(2048)),
    "swap_rows": _case(_swap_rows, _floats(4096, 2048)),
    "swap_columns": _case(_swap_columns, _SQUARE, 3, 700),
    "swap_elements": _case(_swap_elements, _VECTOR, 3, 700),
    "copy_borders": _case(_copy_borders, _SQUARE),
    "shift_right": _case(_shift_right, _VECTOR),
    "push": _case(_push, _floats(1000, 64), _floats(64)),
    "set_row": _case(_set_row, _SQUARE, 9, _floats(2048)),
    "clear_column": _case(_clear_column, _SQUARE, 9),
    "eliminate": _case(_eliminate, _MATRIX, 9, 4),
    "rectify": _case(_rectify, _VECTOR),
    "learn": _case(_learn, _floats(100_000, 4), 17, 2, 1.0, 18),
    "fill_diagonal": _case(lambda a: np.fill_diagonal(a, 0), _SQUARE),
    "sort_row": _case(_sort_row, _SQUARE, 9),
    "set_byte": _case(_set_byte, _VECTOR, 12345),
    "add_in_place_tiny": _case(_add_in_place, _TINY, _TINY),
}

_CREATION = {
    "zeros": _case(lambda a: np.zeros(a.shape), _SQUARE),
    "zeros_like": _case(lambda a: np.zeros_like(a), _SQUARE),
    "identity": _case(lambda a: np.eye(len(a)), _MATRIX),
    "impulse": _case(_impulse, 12345),
    "one_hot": _case(_one_hot, _integers(1000, 4096)),
    "copy": _case(lambda a: a.copy(), _VECTOR),
    "append": _case(lambda a, x: np.append(a, x), _floats(10_000), 1.5),
    "stack_tiny": _case(lambda a, b: np.stack([a, b]), _TINY, _TINY),
    "column_stack": _case(lambda a, b: np.column_stack([a, b]), _VECTOR, _VECTOR),
}

_SCANS = {
    "cumsum": _case(lambda a: np.cumsum(a), _VECTOR),
    "cumsum_integers": _case(lambda a: np.cumsum(a), _WHOLE),
    "cumsum_tiny": _case(lambda a: a.cumsum(), _TINY),
    "cumsum_down": _case(lambda a: a.cumsum(0), _MATRIX),
    "cumsum_backwards": _case(lambda a: a[::-1].cumsum()[::-1], _VECTOR),
    "running_maximum": _case(lambda a: np.maximum.accumulate(a), _VECTOR),
    "drawdown": _case(lambda a: (np.maximum.accumulate(a) - a).max(), _VECTOR),
    "diff": _case(lambda a: np.diff(a), _VECTOR),
    "roll": _case(lambda a: np.roll(a, 1), _VECTOR),
}

_SORTS = {
    "argsort_sorted": _case(lambda a: a.argsort(kind="stable"), _rising(_M)),
    "argsort_appended": _case(lambda a: a.argsort(kind="stable"), _rising(_M, strays=10)),
    "argsort_labels": _case(lambda a: a.argsort(kind="stable"), _integers(10, _M, dtype=np.uint8)),
    "argsort_flags": _case(lambda m: m.argsort(kind="stable"), _flags(0.5, _M)),
    "interp_strided": _case(lambda a: np.interp(a, a[::10], a[::10] ** 2), _rising(300_000)),
}

_INTEGERS = {
    "divide_uint8": _case(lambda a, k: a // k, _bytes(4 * _M), 7),
    "divide_int16": _case(lambda a, k: a // k, _integers(30_000, 2 * _M, dtype=np.int16), 7),
    "divide_int64": _case(lambda a, k: a // k, _integers(1 << 40, _M), 7),
    "remainder": _case(lambda a, k: a % k, _WHOLE, 7),
    "bits": _case(lambda a: (a >> 3) & 15, _WHOLE),
    "integer_maximum": _case(lambda a: a.max(), _WHOLE),
    "count_equal": _case(lambda a, b: (a == b).sum(), _WHOLE, _WHOLE),
}

_BOOLEANS = {
    "any_early": _case(lambda m: m.any(), _flags(0.01, 16 * _M)),
    "any_never": _case(lambda m: m.any(), _flags(0, 16 * _M)),
    "all_early": _case(lambda m: m.all(), _flags(0.99, 16 * _M)),
    "argmax_early": _case(lambda m: m.argmax(), _flags(0.01, 16 * _M)),
    "any_in_rows": _case(lambda m: m.any(1), _flags(0.1, 2000, 2000)),
    "count_nonzero": _case(lambda m: np.count_nonzero(m), _HALF_TRUE),
    "and_not": _case(lambda m, n: m & ~n, _HALF_TRUE, _HALF_TRUE),
    "has_nan": _case(lambda a: np.isnan(a).any(), _VECTOR),
    "where_tiny": _case(lambda a: np.where(a > 0.5, a, 0), _TINY),
}

_IMAGES = {
    "invert": _case(lambda image: 255 - image, _PHOTO),
    "threshold": _case(lambda image: (image > 127).astype(np.uint8) * 255, _GREY),
    "grey": _case(lambda image: image @ [0.299, 0.587, 0.114], _PHOTO),
    "to_float": _case(lambda image: image.astype(np.float32) / 255, _PHOTO),
    "channels_first": _case(lambda image: image.transpose(2, 0, 1).astype(np.float32), _PHOTO),
    "swap_channels": _case(lambda image: image[..., ::-1].copy(), _PHOTO),
    "mirror": _case(lambda image: np.ascontiguousarray(image[:, ::-1]), _GREY),
    "look_up": _case(lambda table, image: table[image], _bytes(256), _GREY),
    "channel_means": _case(lambda image: image.mean((0, 1)), _PHOTO),
    "crop": _case(lambda image: image[100:324, 200:424].copy(), _PHOTO),
    "paste": _case(_paste, _PHOTO, _bytes(32, 32, 3), 100, 200),
}

_ORDERS = {
    "add_fortran": _case(lambda a, b: a + b, _COLUMNS, _COLUMNS),
    "add_mixed": _case(lambda a, b: a + b, _MATRIX, _COLUMNS),
    "add_in_place_fortran": _case(_add_in_place, _COLUMNS, _COLUMNS),
    "scale_transposed": _case(lambda a: a.T * 2, _MATRIX),
    "symmetrise": _case(lambda a: (a + a.T) / 2, _MATRIX),
    "transposed_copy": _case(lambda a: a.T.copy(), _MATRIX),
    "copy_fortran": _case(lambda a: np.copy(a), _COLUMNS),
    "centre_fortran": _case(lambda a: a - a.mean(0), _fortran(100_000, 10)),
    "row_sums_fortran": _case(lambda a: a.sum(1), _COLUMNS),
}

_MATMULS = {
    "gram": _case(lambda a: a.T @ a, _floats(5000, 512)),
    "gram_skinny": _case(lambda a: a.T @ a, _floats(100_000, 8)),
    "vector_matrix": _case(lambda v, a: v @ a, _floats(2000), _floats(2000, 2000)),
    "matrix_vector": _case(lambda a, v: a @ v, _floats(2000, 2000), _floats(2000)),
    "rotate_points": _case(lambda p, r: p @ r.T, _floats(100_000, 3), _floats(3, 3)),
    "few_rows": _case(lambda x, w: x @ w, _singles(4, 1024), _singles(1024, 1024)),
    "few_columns": _case(lambda x, w: x @ w, _singles(10_000, 256), _singles(256, 4)),
    "dot": _case(lambda a, b: a @ b, _VECTOR, _VECTOR),
    "matmul_tiny": _case(lambda a, b: a @ b, _floats(4, 4), _floats(4, 4)),
    "outer": _case(lambda a, b: np.outer(a, b), _floats(1000), _floats(1000)),
}

CASES = _INDEXING | _VIEWS | _UPDATES | _CREATION | _SCANS | _SORTS | _INTEGERS | _BOOLEANS
CASES |= _IMAGES | _ORDERS | _MATMULS

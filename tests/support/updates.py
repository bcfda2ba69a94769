"""Random programs that take views of two arrays, and assign through them."""

import random

import numpy as np

LAYOUTS = {
    "c": lambda x: x,
    "fortran": np.asfortranarray,
    "reversed": lambda x: x[::-1].copy()[::-1],
    "every_other": lambda x: np.repeat(x, 2, -1)[..., ::2],
    "window": lambda x: np.pad(x, 1)[(slice(1, -1),) * x.ndim],
}


class RandomUpdates:
    """Lines of Python, each kept only if NumPy runs it. Values are whole, so sums are exact."""

    def __init__(self, seed, gathers=True, longer=(1, 5)):
        self.rng = rng = random.Random(seed)
        self.gathers = gathers
        self.shapes = [
            [rng.choice([1, 2, 3, 4, 6]) for _ in range(rng.randint(1, 3))] for _ in "ab"
        ]
        self.shapes[0][-1] *= rng.choice(longer)
        self.layouts = [rng.choice(list(LAYOUTS)) for _ in "ab"]
        self.lines = []
        for _ in range(rng.randint(4, 12)):
            self.lines.append(self._line(self._run(*self.arguments())))
            try:
                self._run(*self.arguments())
            except (IndexError, ValueError, TypeError):
                self.lines.pop()

    def arguments(self):
        return [
            LAYOUTS[layout](np.arange(np.prod(shape), dtype=np.float64).reshape(shape) + 100 * k)
            for k, (shape, layout) in enumerate(zip(self.shapes, self.layouts, strict=True))
        ]

    def _run(self, a, b):
        names = {"a": a, "b": b}
        exec("\n".join(self.lines), {"np": np}, names)
        return names

    def __call__(self, a, b):
        return [x for name, x in self._run(a, b).items() if name not in ("a", "b")]

    def _key(self, shape, arrays=False):
        rng, items = self.rng, []
        common = [rng.randint(1, 3) for _ in range(rng.randint(1, 2))]
        for size in shape:
            if arrays and size and rng.random() < 0.5:
                own = [rng.choice([1, n]) for n in common[rng.randrange(len(common)) :]]
                at = [rng.randrange(-size, size) for _ in range(np.prod(own))]
                items.append(str(np.reshape(at, own).tolist()))
            elif size and rng.random() < 0.25:
                items.append(str(rng.randrange(-size, size)))
            else:
                ends = (rng.choice(["", "", rng.randint(-size - 1, size + 1)]) for _ in "se")
                items.append("{}:{}:{}".format(*ends, rng.choice([1, 1, 1, -1, 2, -2, 3])))
            items += ["None"] * (rng.random() < 0.1)
        if rng.random() < 0.3 or not items:
            start = rng.randint(0, len(items))
            items[start : start + rng.randint(0, 1)] = ["..."]
        return ", ".join(items)

    def _line(self, names):
        rng, new = self.rng, f"v{len(self.lines)}"
        x, y = rng.choice(list(names)), rng.choice(list(names))
        shape, number = names[x].shape, rng.randint(-9, 9)
        key, other = self._key(shape), self._key(shape)
        fancy = self._key(shape, self.gathers)
        choices = [
            f"{new} = {x}[{key}]",
            f"{new} = {x}[{fancy}]",
            f"{new} = {x}.transpose({rng.sample(range(len(shape)), len(shape))})",
            f"{new} = {x}.reshape({rng.choice([(-1,), (2, -1), (-1, 3), (2, -1, 2)])})",
            f"{new} = {x}.{rng.choice(['ravel', 'flatten', 'copy'])}({rng.choice('CCF')!r})",
            f"{new} = np.flip({x}, 0)",
            f"{new} = np.array_split({x}, 2, -1)[{rng.randrange(2)}]",
            f"{new} = {x} + {y}",
            f"{x} += {rng.choice([y, number])}",
            f"{x}[{key}] = {rng.choice([y, number, f'{x}[{other}] + 0'])}",
            f"{x}[{key}] = np.flip({x}[{key}]) + 1",
            f"{x}[{key}] -= {number}",
            f"{x}[{fancy}] = {x}[{fancy}] * 2",
            f"{x}[{x} % 3 == 0] {rng.choice(['=', '+=', '*='])} {number}",
            f"{x}[..., {x}[(0,) * ({x}.ndim - 1)] % 2 == 0] = {number}",
            f"np.add.at({x}, np.s_[{fancy}], {number})",
        ]
        return rng.choice(choices)

    def __repr__(self):
        return "\n".join([f"{self.shapes} {self.layouts}", *self.lines])

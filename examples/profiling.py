"""Draws the pictures in docs/profiling.md: a loop that leaks, on the CPU and on two streams.

python examples/profiling.py [FOLDER]
"""

import sys
from pathlib import Path

import numpy as np

import opc


@opc.jit
def normalise(x):
    return (x - x.mean(0)) / x.std(0)


@opc.jit
def attend(x):
    return opc.nn.softmax(x) * x


def train(x, steps):
    history = []
    for number in range(steps):
        with opc.tag(f"step {number}"):
            x = attend(normalise(x))
            history.append(opc.abs(x[:256]))  # It is never let go.
    return history


def on_two_streams(x, streams):
    results = []
    for stream, half in zip(streams, np.split(x, 2), strict=True):
        with stream:
            results.append(attend(normalise(opc.to_device(half, stream.device))))
    return [result.numpy() for result in results]


if __name__ == "__main__":
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
    x = np.random.default_rng(0).standard_normal((1024, 1024), np.float32)
    train(x, 6)  # So that compiling does not dwarf the rest.
    with opc.profile() as p:
        history = train(x, 6)
    print(p)
    p.plot(folder / "profile.png")
    del history

    streams = [opc.Stream("gpu-sim:32") for _ in range(2)]
    on_two_streams(x[:128], streams)
    with opc.profile() as p:
        on_two_streams(x[:128], streams)
    p.plot(folder / "profile-streams.png")

"""The simulator runs right kernels, and catches the faults that are planted in others."""

import subprocess
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

import opc
from opc.runtime import targets
from support import assert_same, python
from support.drivers import Failure, Outsider

X = np.arange(128, dtype=np.int32)
REVERSE = "__shared__ int tile[128]; tile[t] = x[t]; {} y[t] = tile[127 - t];"
BUTTERFLY = """int v = x[t];
    for (int step = {width} / 2; step; step /= 2) v += SHUFFLE({mask}, v, (t ^ step) % WARP);
    y[t] = v;"""


def sums(width):
    return X.reshape(-1, width).sum(1, dtype=np.int32).repeat(width)


def test_every_thread_of_every_block_runs(sim, hand_written):
    f = hand_written(sim, "y[BLOCK * 37 + t] = x[BLOCK * 37 + t] + BLOCK;", blocks=3, threads=37)
    assert_same(f(X[:111]), X[:111] + X[:111] // 37)


def test_a_barrier_orders_shared_memory(sim, hand_written):
    assert_same(hand_written(sim, REVERSE.format("BARRIER();"))(X), X[::-1])


def test_a_missing_barrier_gives_a_wrong_answer(sim, hand_written):
    for barrier in ("", "WARP_BARRIER(~0u);"):
        assert (hand_written(sim, REVERSE.format(barrier))(X) != X[::-1]).any()


def test_threads_do_not_always_run_in_one_order(sim, hand_written):
    f = hand_written(sim, "y[0] = t;")
    last = {int(f(X)[0]) for _ in range(40)}
    assert len({t // 64 for t in last}) == 2
    assert len({t % 32 for t in last}) > 4


def test_shuffles_span_the_warp(sim, hand_written):
    f = hand_written(sim, BUTTERFLY.format(width="WARP", mask="~0u"))
    assert_same(f(X), sums(targets.parse(sim).warp))


def test_teams_shuffle_and_meet_while_their_neighbours_are_elsewhere(sim, hand_written):
    body = f"""const unsigned team = 0xffu << t % 32 / 8 * 8;
    __shared__ int tile[128];
    if (t / 8 % 3 == 0) {{ y[t] = -1; return; }}
    for (int k = 0; k < t / 8; k++) {{ {BUTTERFLY.format(width=8, mask="team")} }}
    tile[t] = y[t] + t;
    WARP_BARRIER(team);
    y[t] = tile[t ^ 7];"""
    assert_same(hand_written(sim, body)(X), np.where(X // 8 % 3, sums(8) + (X ^ 7), np.int32(-1)))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("if (t < 64) BARRIER();", "divergent barrier"),
        ("if (t % 2) BARRIER();\nelse BARRIER();", "divergent barrier"),
        ("if (t != 5) y[t] = SHUFFLE(~0u, t, 5);", "shuffles with a lane"),
        ("if (t % 2) y[t] = SHUFFLE(~0u, t, 0);\nelse y[t] = SHUFFLE(~0u, t, 1);", "shuffles with"),
    ],
)
def test_threads_that_wait_in_vain_fail_the_launch(sim, hand_written, body, message):
    with pytest.raises(opc.DeviceError, match=rf"in kernel, thread \d+ of block 0 .*{message}"):
        hand_written(sim, body)(X)
    assert_same(hand_written(sim, REVERSE.format("BARRIER();"))(X), X[::-1])


@pytest.mark.parametrize(
    "body",
    [
        "if (t % 32 < 16) y[t] = SHUFFLE(~0u, t, 0);",
        "y[t] = SHUFFLE(0xffffu, t, 0);",
        "if (t % 32 < 16) y[t] = SHUFFLE(0xffffu, t, 20);",
        "if (t % 2) WARP_BARRIER(~0u);\nBARRIER();",
    ],
)
def test_cuda_holds_lanes_to_their_mask(hand_written, body):
    with pytest.raises(opc.DeviceError, match="launch failure"):
        hand_written("gpu-sim:32", body)(X)


def test_memory_that_nothing_wrote_holds_junk(sim, hand_written):
    junk = np.full(128, -1, np.int32)
    assert_same(hand_written(sim, "y[t] = 7;")(X), junk + 8)
    assert_same(hand_written(sim, "")(X), junk)
    stale = "__shared__ int tile[128]; y[t] = tile[t]; BARRIER(); tile[t] = 7;"
    assert_same(hand_written(sim, stale, blocks=2)(X), junk)


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ({"threads": 1025}, "a block of 1025 threads"),
        ({"threads": 0, "bound": 1}, "a block of 0 threads"),
        ({"threads": 128, "bound": 64}, "a block of 128 threads"),
        ({"blocks": 1 << 31, "threads": 2}, "a grid of 2147483648 blocks"),
        ({"blocks": (1 << 32) + 1, "threads": 1}, "a grid of 4294967295 blocks"),
        ({"padding": 4096}, r"\d+ bytes of parameters"),
    ],
)
def test_a_launch_past_a_limit_fails(sim, hand_written, shape, message):
    with pytest.raises(opc.DeviceError, match=f"LaunchKernel failed: .*{message}"):
        hand_written(sim, "", **shape)(X)


def test_hip_limits_the_threads_of_a_grid(hand_written):
    with pytest.raises(opc.DeviceError, match="a grid of"):
        hand_written("gpu-sim:64", "", blocks=1 << 25)(X)


def test_no_blocks_is_no_launch(sim, hand_written, simulator):
    before = simulator.opc_sim_launches()
    assert hand_written(sim, "", blocks=0)(X[:0]).shape == (0,)
    assert simulator.opc_sim_launches() == before


@pytest.mark.full
@pytest.mark.parametrize("compiler", ["g++ -x c++", "clang", "clang -x c++"])
def test_the_prelude_suits_other_compilers(sim, hand_written, monkeypatch, compiler):
    monkeypatch.setenv("CC", f"{compiler} -Wall -Wextra -Werror")
    assert_same(hand_written(sim, REVERSE.format("BARRIER();"))(X), X[::-1])


def test_what_belongs_to_one_device_is_refused_on_another(sim):
    stream, x = opc.Stream(sim, 1), opc.to_device(X, sim, 1)
    with Outsider(sim).on(0) as driver:
        with pytest.raises(Failure, match="not the current one"):
            driver.call("finish_stream", stream.handle)
        with pytest.raises(Failure, match="not all on the current device"):
            driver.call("fill", x._buffer.address, 0, 1, 0)
    with driver.on(1), pytest.raises(Failure, match="not all on"):
        driver.call("fill", x._buffer.address + 1, 0, X.nbytes, 0)


def test_one_simulator_refuses_the_others_code():
    with Outsider("gpu-sim:32").on(0) as driver, pytest.raises(Failure, match="image is invalid"):
        driver.get("load", b"opcsim64" + bytes(8))


def test_only_hip_refuses_stream_1_and_an_event_whose_stream_is_gone(sim):
    with Outsider(sim).on(0) as driver:
        stream, event = driver.stream(), driver.get("create_event", 0)
        driver.call("record", event, stream)
        driver.call("destroy_stream", stream)
        for call, message in [
            (("finish_stream", 1), "no stream 1"),
            (("query", event), "use after free"),
            (("finish_event", event), "use after free"),
            (("wait", 0, event, 0), "use after free"),
        ]:
            with pytest.raises(Failure, match=message) if driver.is_hip else nullcontext():
                driver.call(*call)


@pytest.mark.full
@pytest.mark.parametrize(
    ("body", "report"),
    [
        (REVERSE.format("BARRIER();"), None),
        ("y[t + 1] = 0;", "heap-buffer-overflow"),
        ("y[t] = x[t - 1];", "heap-buffer-overflow"),
        ("__shared__ int a[127]; *(&a[0] + t) = t; BARRIER(); y[t] = a[x[1]];", "global-buffer"),
        ("y[t] = (int)*(const long long *)(x + 1);", "misaligned"),
    ],
)
def test_sanitizers_see_into_kernels(sim, body, report):
    asan = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    code = f"""if True:
        import runpy, numpy as np, opc
        make = runpy.run_path({str(Path(__file__).with_name("conftest.py"))!r})["hand_written"]
        x = np.arange(128, dtype=np.int32)
        try:
            make({sim!r}, "int a[9]; a[x[0]] = t; if (t) BARRIER(); y[t] = a[x[0]];")(x)
        except opc.DeviceError:
            print(make({sim!r}, {body!r})(x)[0])"""
    done = python(
        code,
        check=report is None,
        CC="gcc -fsanitize=address,undefined",
        LD_PRELOAD=asan,
        ASAN_OPTIONS="detect_leaks=0",
    )
    assert report in done.stderr if report else (done.stdout, done.stderr) == ("127\n", "")

"""The simulator runs nothing until it is waited for, so a missing wait is a wrong answer here."""

import contextlib
import ctypes
import gc
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opc
from support import assert_same, normal, signalled
from support.drivers import Failure, Outsider
from support.plans import Mode, run_plan

X = normal(300)
BAD = np.array([300])


def address(array):
    return array._buffer.address


def test_a_call_returns_before_its_kernels_run(sim):
    data = normal(301)  # No other test leaves this in memory.
    x, stream = opc.to_device(data, sim), opc.Stream(sim)
    with stream:
        y = opc.negative(x)
    memory = np.ctypeslib.as_array((ctypes.c_float * data.size).from_address(address(y)))
    opc.Stream(sim).synchronize()
    assert not (memory == -data).any()
    stream.synchronize()
    assert_same(memory, -data)


def test_a_read_waits_for_a_write_on_another_stream(gpu):
    x = opc.to_device(X, gpu)
    for _ in range(3):
        with opc.Stream(gpu):
            x = opc.add(x, x).copy()
    assert_same(x.numpy(), X * 8)


def test_a_write_waits_for_the_reads_and_the_write_before_it(gpu):
    x, copies = opc.to_device(X, gpu), []
    zeros = opc.zeros_like(x)
    for _ in range(2):
        with opc.Stream(gpu):
            copies.append(opc.negative(x))
    with opc.Stream(gpu):
        opc.negative(zeros[:200], out=x[:200])
    with opc.Stream(gpu):
        opc.exp(zeros[100:], out=x[100:])
    assert_same(x.numpy(), np.float32([-0.0] * 100 + [1] * 200))
    assert_same([each.numpy() for each in copies], [-X, -X])


def test_memory_is_not_reused_while_another_stream_needs_it(sim):
    x, side = opc.to_device(X, sim), opc.Stream(sim)
    with side:
        y = opc.negative(x)
    freed = address(x)
    del x
    others = [opc.to_device(X * 0, sim) for _ in range(40)]
    assert freed not in map(address, others)
    assert_same([others[-1].numpy(), y.numpy()], [X * 0, -X])
    assert freed in map(address, [opc.to_device(X, sim) for _ in range(40)])


def test_one_stream_reuses_its_own_memory_at_once(gpu):
    y, seen = opc.negative(opc.to_device(-X, gpu)), set()
    gc.collect()
    for _ in range(50):
        seen.add(address(y := opc.negative(y)))
    assert len(seen) <= 3
    assert_same(y.numpy(), X)


def test_running_out_of_memory_empties_the_cache_and_then_fails(sim, simulator):
    device, big = opc.devices(sim)[1], np.ones(1 << 18, np.float32)
    before = simulator.opc_sim_set_capacity(5 << 19)
    try:
        with opc.Stream(device):
            total = opc.sum(opc.negative(opc.to_device(big, device)))
        kept = opc.to_device(np.ones(1 << 18), device)
        with pytest.raises(opc.DeviceError, match=r"out of memory.* asked for 2,097,152 bytes"):
            opc.negative(kept)
        assert (total.numpy(), opc.sum(kept).numpy()) == (-big.size, big.size)
    finally:
        simulator.opc_sim_set_capacity(before)


@pytest.mark.parametrize("tool", [contextlib.nullcontext, opc.profile])
def test_a_foreign_stream_is_not_touched_after_its_block(gpu, tool):
    x = opc.to_device(X, gpu)
    with tool(), Outsider(gpu).on(0) as outsider:
        with opc.Stream(gpu, handle=(handle := outsider.stream())) as stream:
            y, unused = opc.negative(x), opc.exp(x)
        assert stream.handle == handle
        outsider.call("destroy_stream", handle)
        opc.exp(y, out=x)
        assert_same(y.numpy(), -X)
    del stream, x, y, unused
    opc.empty_cache()
    opc.Stream(gpu).synchronize()  # This is when opc would destroy a stream of its own.


def test_work_waits_for_a_foreign_stream_that_has_been_left(sim):
    x = opc.to_device(data := normal(313), sim)
    with Outsider(sim).on(0) as outsider:
        for _ in range(20):
            with opc.Stream(sim, handle=outsider.stream()):
                x = opc.add(x, x)
    assert_same(x.numpy(), data * 2**20)


def test_a_stream_that_is_dropped_is_destroyed(sim):
    with (stream := opc.Stream(sim)):
        y = opc.to_device(X, sim)
    handle = stream.handle
    del stream, y
    opc.empty_cache()
    opc.Stream(sim)
    with Outsider(sim).on(0) as outsider, pytest.raises(Failure, match="was destroyed"):
        outsider.call("finish_stream", handle)


def test_a_profile_outlives_the_streams_that_it_timed(gpu):
    x = opc.to_device(X, gpu)
    with opc.profile() as profile:
        for _ in range(3):
            with opc.Stream(gpu) as stream:
                opc.negative(x, out=x)
            stream.synchronize()
    assert [event.end > event.start for event in profile.events if event.kind == "kernel"] == [
        True
    ] * 3


def test_on_hip_even_a_small_upload_waits_for_its_stream(sim):
    y = opc.negative(opc.to_device(data := normal(317), sim))
    memory = np.ctypeslib.as_array((ctypes.c_float * data.size).from_address(address(y)))
    opc.to_device(np.ones(1), sim)
    assert (memory == -data).all() == (sim == "gpu-sim:64")


def test_the_current_stream_belongs_to_one_thread_and_one_device(sim):
    first, second = opc.devices(sim)
    seen = []

    def current(device):
        return device._context.queue().handle

    with opc.Stream(first) as outer, opc.Stream(second) as other:
        with opc.Stream(first) as inner:
            assert (current(first), current(second)) == (inner.handle, other.handle)
        assert current(first) == outer.handle
        (thread := threading.Thread(target=lambda: seen.append(current(first)))).start()
        thread.join()
    assert (seen, current(first)) == ([0], 0)


def test_host_arrays_run_on_the_current_streams_device(sim):
    with opc.Stream(sim, 1) as stream, opc.profile() as profile:
        assert_same(opc.jit(lambda x: -x, target=sim)(X), -X)
    ran = [(event.device, event.stream) for event in profile.events if event.kind == "kernel"]
    assert ran == [(f"{sim} #1", stream.handle)]


def test_the_callers_current_device_is_left_alone(sim):
    with Outsider(sim).on(0) as outsider:
        assert_same(opc.negative(opc.to_device(X, sim, 1)).numpy(), -X)
        assert outsider.context == outsider.context_of(0)


def test_a_bad_index_is_raised_once_at_the_next_synchronisation(gpu):
    x, bad, stream = opc.to_device(X, gpu), opc.to_device(BAD, gpu), opc.Stream(gpu)
    with stream:
        opc.take(x, bad)
        assert_same(opc.jit(lambda x: -x, target=gpu)(X), -X)
    assert_same(opc.negative(x).numpy(), -X)
    with pytest.raises(IndexError, match="out of range"):
        stream.synchronize()
    with stream:
        assert_same(opc.take(x, opc.to_device(BAD - 1, gpu)).numpy(), X[-1:])


def test_a_bad_index_follows_its_result_to_other_streams(gpu):
    with opc.Stream(gpu):
        y = opc.take(opc.to_device(X, gpu), opc.to_device(BAD, gpu))
    with opc.Stream(gpu):
        y = opc.negative(y)
    with pytest.raises(IndexError, match="out of range"):
        y.numpy()


def test_a_failed_kernel_is_raised_at_the_next_synchronisation(sim, hand_written):
    with opc.Stream(sim) as stream:
        hand_written(sim, "if (t) BARRIER();")(opc.to_device(np.zeros(128, np.int32), sim))
    with pytest.raises(opc.DeviceError, match="launch failure"):
        stream.synchronize()
    stream.synchronize()


def test_any_mix_of_streams_and_threads_gives_the_results_of_one_stream(gpu):
    def blend(a, b):
        return a - b.sum(0) + np.arange(8)

    def shift(a, b):
        a[1:] += b[:-1]

    jitted = {blend: opc.jit(blend), shift: opc.jit(shift)}
    streams = [contextlib.nullcontext(), *(opc.Stream(gpu) for _ in range(3))]

    def work(seed):
        rng = random.Random(seed)
        host = [np.arange(64).reshape(8, 8) * k for k in range(4)]
        there = [opc.to_device(x, gpu) for x in host]
        for _ in range(200):
            i, j, k, action = (rng.randrange(4) for _ in range(4))
            with rng.choice(streams):
                if action == 0:
                    host[k], there[k] = blend(host[i], host[j]), jitted[blend](there[i], there[j])
                elif action == 1:
                    host[k].T[...] = blend(host[i], host[j])
                    jitted[blend](there[i], there[j], out=there[k].T)
                elif action == 2:
                    shift(host[i], host[j].copy())
                    jitted[shift](there[i], there[j])
                elif k == 0:
                    assert_same(there[i].numpy(), host[i])
        assert_same([x.numpy() for x in there], host)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8)))


def test_a_stream_that_is_being_captured_is_refused_before_any_work(sim, simulator):
    x, negate = opc.to_device(np.ones(4), sim), opc.jit(opc.negative)
    y, owner = negate(x), opc.Stream(sim)
    opc.jit(lambda x: x + 1)(x).numpy()
    gc.collect()  # Its module waits to be unloaded, which a capture forbids.
    launches = simulator.opc_sim_launches()
    with contextlib.ExitStack() as stack:
        simulator.opc_sim_set_captured(True)
        stack.callback(simulator.opc_sim_set_captured, False)
        stack.enter_context(opc.Stream(sim, handle=owner.handle))
        for work in (lambda: negate(x), lambda: negate(x, out=y), x.copy, x.numpy):
            with pytest.raises(opc.DeviceError, match="captured into a graph"):
                work()
    assert simulator.opc_sim_launches() == launches and (y.numpy() == -1).all()


def test_a_loop_of_launches_leaves_the_device_to_other_threads(sim):
    run_plan(x := opc.to_device(np.zeros(1, int), sim), Mode.REPEAT, target=sim)
    is_looping, is_done = threading.Event(), threading.Event()

    def stop_once_done(*_):
        is_looping.set()
        if is_done.wait(5):
            raise KeyboardInterrupt
        raise TimeoutError

    def other():
        is_looping.wait()
        assert opc.to_device(np.arange(3), sim).numpy().tolist() == [0, 1, 2]
        is_done.set()

    (thread := threading.Thread(target=other)).start()
    with signalled(stop_once_done), pytest.raises(KeyboardInterrupt):
        run_plan(x, Mode.REPEAT, 1 << 60, target=sim)
    thread.join()

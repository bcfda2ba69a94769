import gc

import numpy as np
import pytest

import opc
from support import normal

X = normal(64, 128)


@opc.jit
def double(x):
    return x * 2


@pytest.mark.parametrize("style", ["ranges", "marks", "no tags"])
def test_a_leak_is_reported_by_its_line_and_a_state_is_not(put, device, line, style):
    def train():
        weights, state, history = double(put(X)), put(X), []
        for number in range(5):
            step = opc.tag(f"step {number}") if style != "no tags" else None
            state = double(state)
            history.append(double(state[0]))
            if style == "ranges":
                step.__exit__()
        return weights, state, history

    with opc.profile() as p:
        kept = train()
    del kept
    (leak,) = p.leaks
    assert (leak.device, leak.line, leak.name) == (device, line(train, "append"), "double.out")
    assert (leak.count, leak.bytes) == (4, 4 * X[0].nbytes)
    assert "2048 bytes leaked" in str(p)


def test_neither_garbage_nor_an_inner_loop_of_the_last_step_is_a_leak():
    with opc.profile() as p:
        for _ in range(3):
            with opc.tag("step"):
                layers = []
                layers.append(layers)
                for _ in range(3):
                    with opc.tag("layer"):
                        layers.append(double(X))
    assert p.leaks == [] and "leaked" not in str(p)


def test_the_peak_lists_what_was_live_then(put, device, line):
    def work(x):
        three = [double(x) for _ in range(3)]
        del three
        return double(x[:2])

    x = put(X)
    gc.collect()
    before = opc.memory_stats()[device].live
    with opc.profile() as p:
        work(x)
    peak = p.peaks[device]
    assert peak.bytes == before + 3 * X.nbytes == sum(each.bytes for each in peak.buffers)
    assert [b.count for b in peak.buffers if b.line == line(work, "range(3)")] == [3]
    assert f"live at the peak on {device}" in str(p)


def test_statistics_follow_an_array_into_the_pool_and_out(put, device):
    f, x = opc.jit(lambda x: np.cumsum(x, 0).sum(1)), put(X)
    gc.collect()
    opc.empty_cache()
    before = opc.memory_stats()[device]
    assert before.pooled == 0
    y = double(x)
    assert opc.memory_stats()[device].live == before.live + X.nbytes
    del y
    f(x)
    after = opc.memory_stats()[device]
    assert after.live == before.live and after.pooled >= X.nbytes
    assert after.peak >= before.live + f.programs[0].workspace_size(x) > before.live
    opc.empty_cache()
    assert opc.memory_stats()[device].pooled == 0


def test_running_out_of_memory_lists_the_largest_buffers(target, line):
    def zeros(n):
        if target == "cpu":
            return opc.jit(lambda x, n: np.broadcast_to(x, (n,)).copy())(np.uint8(0), n)
        return opc.to_device(np.zeros(n, np.uint8), target)

    large = zeros(48 << 20)
    grow = opc.jit(lambda x: np.broadcast_to(x[:1], (1 << 56,)).copy())
    with pytest.raises(opc.Error, match="asked for 72,057,594,037,927,936 bytes") as caught:
        grow(large)
    allocated = line(zeros, "opc.jit" if target == "cpu" else "to_device")
    first = str(caught.value).splitlines()[1]
    assert "50,331,648 bytes" in first and first.endswith(allocated)
    assert isinstance(caught.value, MemoryError if target == "cpu" else opc.DeviceError)


@pytest.mark.parametrize("sim", ["gpu-sim:32", "gpu-sim:64"])
def test_emptying_the_cache_also_frees_what_only_its_blocks_kept_alive(sim):
    program = opc.compile(opc.negative, "f32[n]", target=sim)
    small = opc.to_device(np.ones(1, np.float32), sim)  # So that its size is freed first.
    with opc.Stream(sim) as stream:
        program(opc.to_device(np.ones(7919, np.float32), sim))
    stream.synchronize()
    del stream
    program(small)  # Now only the idle blocks remember that stream.
    gc.collect()
    opc.empty_cache()
    assert opc.memory_stats()[str(opc.devices(sim)[0])].pooled == 0

"""The simulator runs nothing until it is waited for, so a missing wait is a wrong answer here."""

import ctypes
import gc
import weakref

import ml_dtypes
import numpy as np
import pytest

import opc
from opc.runtime import _native, foreign
from opc.runtime.foreign.library import Library
from opc.runtime.gpu import borrowing, lending
from support import assert_same, normal
from support.drivers import Outsider

X = normal(300)


class Lender:
    """Some other library's array, which opc knows only by DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class OldLender(Lender):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


def memory_of(capsule):
    """A simulator's memory can be read from the host."""
    return _native.from_capsule(capsule, np.ndarray, False)


def pending(sim, seed):
    """An array that a side stream has yet to write, and what it will hold."""
    data = normal(303, seed=seed)
    x = opc.to_device(-data, sim)
    with opc.Stream(sim):
        return opc.negative(x), data


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_a_borrowed_array_is_read_and_written_in_place(gpu, dtype):
    data = np.arange(24).astype(dtype).reshape(4, 6)
    x, out = opc.to_device(data, gpu), Lender(opc.to_device(data.T[::2], gpu))
    with opc.Stream(gpu):
        assert opc.negative(Lender(x.T[::2]), out=out) is out
        assert_same(out.array.numpy(), -data.T[::2])


def test_an_array_that_may_be_immutable_is_never_written(gpu):
    x, negate = opc.to_device(X, gpu), opc.jit(np.negative)
    assert_same(negate(OldLender(x), out=x.copy()).numpy(), -X)
    with pytest.raises(opc.ShapeError, match="read-only"):
        negate(x, out=OldLender(x))
    assert_same(x.numpy(), X)


def test_a_call_waits_for_the_lenders_stream(sim):
    x, data = pending(sim, 1)
    with opc.Stream(sim):
        assert_same(opc.negative(Lender(x)).numpy(), -data)


def test_borrowed_memory_is_kept_until_the_kernels_are_done(sim):
    class Owner:
        pass

    x, owner = opc.to_device(X, sim), Owner()
    x.numpy()
    gone, lender = weakref.ref(owner), Lender(x)
    capsules = [_native.to_capsule(x._descriptor, owner, x.__dlpack_device__(), True)]
    lender.__dlpack__ = lambda **_: capsules.pop()
    del owner
    y = opc.negative(lender)
    gc.collect()
    assert gone() is not None
    assert_same(y.numpy(), -X)
    opc.empty_cache()
    assert gone() is None


def test_the_consumers_stream_waits_unless_it_asks_not_to(sim):
    (x, data), consumer = pending(sim, 2), opc.Stream(sim)
    memory = memory_of(x.__dlpack__(stream=-1))
    consumer.synchronize()
    assert not (memory == data).any()
    x.__dlpack__(stream=consumer.handle)
    consumer.synchronize()
    assert_same(memory, data)


@pytest.mark.parametrize("seed", [3, 4])
def test_the_default_stream_waits_for_either_protocol(sim, seed):
    x, data = pending(sim, seed)
    if seed == 3:
        memory = memory_of(x.__dlpack__())
    else:
        described = x.__cuda_array_interface__
        assert (described["typestr"], described["strides"]) == ("<f4", None)
        memory = np.ctypeslib.as_array((ctypes.c_float * 303).from_address(described["data"][0]))
    opc.Stream(sim, handle=0).synchronize()
    assert_same(memory, data)


def test_the_array_interface_names_a_stream_that_the_driver_takes(sim):
    x, data = pending(sim, 5)
    described = x.__cuda_array_interface__
    assert described["stream"]  # The protocol forbids 0.
    with Outsider(sim).on(0) as outsider:
        outsider.call("finish_stream", described["stream"])
    memory = (ctypes.c_float * data.size).from_address(described["data"][0])
    assert_same(np.ctypeslib.as_array(memory), data)


@pytest.mark.parametrize("is_default", [False, True])
def test_lent_memory_is_not_reused_while_the_consumer_may_need_it(sim, is_default):
    data, seen = normal(307 + is_default), np.zeros(307 + is_default, np.float32)
    x, consumer = opc.to_device(data, sim), opc.Stream(sim, handle=0 if is_default else None)
    x.numpy()
    memory = memory_of(x.__dlpack__(stream=consumer.handle or None))
    with Outsider(sim).on(0) as driver:  # Work that opc knows nothing of.
        driver.call("download", seen.ctypes.data, memory.ctypes.data, seen.nbytes, consumer.handle)
    del x, memory
    with opc.Stream(sim):
        opc.to_device(data * 0, sim).numpy()
    consumer.synchronize()
    assert_same(seen, data)


def test_a_library_with_a_current_stream_gets_its_work_there(sim, monkeypatch):
    """It does what PyTorch's does, which cannot run on a simulator."""
    x = opc.to_device(data := normal(311), sim)
    with Outsider(sim).on(0) as outsider:  # Like PyTorch's, it is never destroyed.
        theirs = opc.Stream(sim, handle=outsider.stream())
    stream = borrowing.lasting_stream(x.device, theirs.handle)

    class Streamed(Library):
        def _view(self, value, name):
            return borrowing.borrow(value.__dlpack__(stream=-1), x.device, is_in_order=True)

        def give(self, array):
            queue = array.device._context.queue()
            return memory_of(lending.lend(array, queue, is_versioned=False))

        def streams_of(self, values):
            return [stream]

    library = Streamed()
    monkeypatch.setattr(foreign, "library_of", lambda _: library)
    bad = opc.to_device(np.array([311]), sim)
    x.numpy()
    memory = opc.negative(Lender(x))
    x.numpy()
    assert not (memory == -data).any()
    theirs.synchronize()
    assert_same(memory, -data)
    with pytest.raises(IndexError):
        opc.jit(lambda x, k: x[k])(Lender(x), Lender(bad))


def test_copies_and_bad_requests(gpu):
    x = opc.to_device(X, gpu)
    assert_same(np.from_dlpack(x[::2], device="cpu"), X[::2])
    copy = Lender(x)
    copy.__dlpack__ = lambda **options: x.__dlpack__(copy=True, **options)
    with pytest.raises(opc.ShapeError, match="read-only"):  # The write would be lost.
        opc.negative(x, out=copy)
    with pytest.raises(BufferError, match="only to the CPU"):
        x.__dlpack__(dl_device=(1, 0), copy=False)
    with pytest.raises(BufferError, match="not a stream"):
        x.__dlpack__(stream=0 if gpu.startswith(("cuda", "gpu-sim:32")) else 2)
    with pytest.raises(opc.DeviceError, match=r"x1 is on .* and x2 is on the host"):
        opc.add(Lender(x), X)

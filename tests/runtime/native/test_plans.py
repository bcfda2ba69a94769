"""What a host plan with loops may ask of the runtime: errors, and memory as it goes."""

import gc

import numpy as np
import pytest

import opc
from opc.runtime import targets
from support import assert_same
from support.plans import Mode, run_plan


@pytest.fixture(params=["cpu", *targets.SIMULATED])
def target(request):
    return request.param


def live_bytes():
    return {place: stats.live for place, stats in opc.memory_stats().items() if stats.live}


def test_pythons_own_exception_has_exactly_its_message(target):
    with pytest.raises(KeyError) as caught:
        run_plan(np.zeros(2, int), Mode.RAISE, 0, target=target)
    assert (caught.value.args, caught.value.__notes__) == (("no",), ["  at f.py:3"])


def test_opcs_own_exception_names_its_line(target):
    with pytest.raises(opc.ShapeError, match=r"^odd\n  at f\.py:4$"):
        run_plan(np.zeros(2, int), Mode.RAISE, 1, target=target)


@pytest.mark.parametrize(("mode", "error"), [(Mode.RAISE, KeyError), (Mode.BAD_INDEX, IndexError)])
def test_an_update_keeps_what_was_stored_before_a_failure(target, mode, error):
    with pytest.raises(error):
        run_plan(x := np.array([5, 6]), mode, target=target)
    assert x.tolist() == [7, 6]
    if target != "cpu":
        with pytest.raises(error):
            run_plan(on_device := opc.to_device(x, target), mode, target=target)
        assert on_device.numpy().tolist() == [9, 6]


@pytest.mark.parametrize("count", [0, 3, 2100])
def test_a_slot_grows_and_keeps_its_contents(target, count):
    gc.collect()
    before = live_bytes()
    with opc.profile() as profile:
        found = run_plan(np.zeros(1, int), Mode.COLLECT, count, target=target)
    assert_same(found, np.arange(count) ** 2)
    sizes = [x.bytes for x in profile.events if (x.kind, x.name) == ("alloc", "f.workspace")]
    assert sizes == {0: [], 3: [4096], 2100: [4096, 8192, 16384, 32768]}[count]
    del found
    assert live_bytes() == before


@pytest.mark.parametrize("size", [1 << 61, -1])
def test_a_slot_that_cannot_grow_is_an_error_and_is_freed(target, size):
    def live_after_failure():
        with pytest.raises(MemoryError, match="opc asked for"):
            run_plan(x := np.zeros(1, int), Mode.RESERVE, size, target=target)
        assert x[0] == 1
        return live_bytes()

    gc.collect()
    # The first may also release what an earlier test left on the device.
    assert live_after_failure() == live_after_failure()


@pytest.mark.parametrize(
    ("length", "message"), [(1 << 58, "opc asked for"), (1 << 61, "64 bits"), (-1, "64 bits")]
)
def test_a_late_result_may_be_too_large(target, length, message):
    with pytest.raises(opc.LimitError, match=message):
        run_plan(np.zeros(1, int), Mode.PLACE, length, target=target)


def test_a_late_result_goes_to_an_out_of_its_shape(target):
    out = np.zeros(3, int)
    assert run_plan(np.zeros(1, int), Mode.COLLECT, 3, target=target, out=out) is out
    assert out.tolist() == [0, 1, 4]
    for count in (1, 4):
        with pytest.raises(opc.ShapeError, match=rf"shape \(3,\), but the result has \({count},\)"):
            run_plan(np.zeros(1, int), Mode.COLLECT, count, target=target, out=out)
    assert out.tolist() == [0, 1, 4]


def test_a_late_result_is_of_the_arguments_library():
    torch = pytest.importorskip("torch")
    found = run_plan(torch.zeros(1, dtype=torch.int64), Mode.COLLECT, 3)
    assert isinstance(found, torch.Tensor) and found.tolist() == [0, 1, 4]


def test_autograd_learns_of_an_update_that_a_failure_cut_short(target):
    x = (torch := pytest.importorskip("torch")).zeros(1, dtype=torch.int64)
    run_plan(x, Mode.COLLECT, target=target)
    before = x._version
    with pytest.raises(KeyError):
        run_plan(x, Mode.RAISE, target=target)
    assert x._version > before


@pytest.mark.parametrize("has_hook", [False, True])
def test_a_profile_sums_the_repeats_of_a_launch(target, has_hook):
    seen, count = [], 1_000_000 if target == "cpu" and not has_hook else 1500
    run_plan(x := np.zeros(1, int), Mode.REPEAT, target=target)
    hook = opc.on_launch(after=lambda launch: seen.append(launch.name))
    if not has_hook:
        hook.remove()
    with hook, opc.profile() as profile, opc.tag("call"):
        run_plan(x, Mode.REPEAT, count, target=target)
    add, *others = [event for event in profile.events if event.kind == "kernel"]
    assert (add.count, add.bytes) == (count + 1, 16 * (count + 1))
    assert f" {count + 1:,} " in str(profile) and seen.count("add") == add.count * has_hook
    assert [event.count for event in others] == [count // 2] * (target == "cpu")
    assert all(add.end <= x.start + 1e-9 and x.end <= profile.tags[0].end for x in others)


def test_a_hooks_exception_ends_a_loop(target):
    def stop(launch):
        if len(launches) == 5:
            raise ZeroDivisionError
        launches.append(launch)

    launches = []
    with pytest.raises(ZeroDivisionError), opc.on_launch(before=stop):
        run_plan(x := np.zeros(1, int), Mode.REPEAT, 1 << 60, target=target)
    assert x[0] == sum(launch.name == "add" for launch in launches)

"""What Python computes after the program has run, where it meets loops, branches and objects."""

import types

import numpy as np
import pytest

import opc
from support.control import CASES, WAVE, assert_like_plain, cases

case = cases(TABLE := [])
STATE = types.SimpleNamespace(latest="old", log=[])


@case(WAVE, loops=1)
def one_for_each_item(x):
    return [(round(float(v), 2), f"{v:.2f}", hex(int(v * 99)), (x[:2] * v).tolist()) for v in x]


@case(WAVE, loops=1)
def history_of_a_while(x):
    history, previous, text = [], None, ""
    while x.max() > 0.01:
        x = x * 0.5
        history.append(loss := round(float(x.max()), 3))
        print(previous, loss)
        previous, text = loss, text + f"{loss} "
    print(history)
    return history, history[0], history[-1], text


@case((STATE, WAVE), (STATE, -WAVE))
def lists_of_a_path_that_is_not_taken(state, x):
    if x[0] > 0:
        state.log.append([str(v) for v in x])
    return [f"{v:.1f}" for v in x] if x[1] < 0 else None


@case((STATE, WAVE), (STATE, -WAVE))
def stored_by_a_while_under_a_branch(state, x):
    if x[0] > 0:
        state.log = []
    else:
        i = 1
        while True:
            i += 1
            if i >= len(x):
                break
            state.latest = format(x[1], ".1f")


@case((STATE, WAVE), (STATE, -abs(WAVE)), loops=1)
def from_an_earlier_iteration(state, x):
    best, label = 0.0, None
    for i, v in enumerate(x):
        text = f"{v:.2f} at {i}"
        if v > best:
            best, label, state.latest = v, text, f"{text}!"
    return label, text


@case(WAVE, loops=2, full=True)
def from_nested_loops(x):
    table = []
    for u in x:
        name = f"{u:.1f}"
        table.append([name + f"{u * v:.1f}" for v in x])
    return table


@case(WAVE, loops=1)
def changed_under_another_name(x):
    first, second = [], []
    for row in x.reshape(10, 2):
        first.append(items := row.tolist())
        second.append(items)
        items.append(None)
    return first, second


@case(WAVE, loops=1)
def among_other_items(x):
    labels = []
    for v in x:
        if v > 0.5:
            labels.append(round(float(v), 1))
        elif v > 0:
            labels.append(None)
        elif v > -0.5:
            labels.append((str(v), v))
        elif v > -0.9:
            labels.append("low")
    return labels


@case((STATE, WAVE), loops=1)
def stored_before_it_is_filled(state, x):
    state.latest, state.summary = [], {}
    for v in x:
        state.log.append(row := [])
        row.append(str(v))
        state.latest.append(f"{v:.1f}")
    state.summary["mean"] = round(float(x.max()), 1)


@case((STATE, WAVE), (STATE, -WAVE))
def stored_by_a_branch(state, x):
    if x[0] > 0:
        state.latest = f"{x[0]:.1f}"


@case((STATE, WAVE), loops=1)
def raised_again_after_its_loop(state, x):
    try:
        for v in x:
            if v < -0.9:
                raise RuntimeError(f"{v:.2f} is too low")
    except RuntimeError as error:
        state.latest = error.args
        if x[0] > 0:
            raise


@case(WAVE, loops=1)
def printed_as_it_was(x):
    state = types.SimpleNamespace(values=x * 2, latest=None)
    for v in x:
        state.latest = v
        print(state)
    print(state)
    state.values += 1


@case(WAVE)
def put_in_a_list_that_waits(x):
    items, inner = x.tolist(), []
    items.append(inner)
    items.insert(0, doubled := x * 2)
    inner.append(1)
    doubled += 1
    return items


@case(WAVE, 0 * WAVE, loops=1)
def of_lengths_that_vary(x):
    if x.max() == 0:
        return None
    for v in x:
        print(x[x > v].tolist())
    return x[x > 0].tolist()


@case((types.SimpleNamespace(rate=np.float64(2), log=[]), WAVE), loops=1)
def a_numpy_scalar_that_a_loop_has_appended_can_still_be_used(s, x):
    for k in range(1, len(x)):
        x[k] += x[k - 1]
        s.log.append(s.rate)
    return x - s.rate * 0.75


@pytest.mark.parametrize(CASES, TABLE)
def test_each_place_has_the_value_of_its_own_iteration(function, calls, loops):
    assert_like_plain(function, calls, loops)


def test_a_container_that_changes_after_its_owner_is_printed_is_refused():
    def function(state, x):
        state.log = [x.sum()]
        print(state)
        state.log.append(1)

    with pytest.raises(opc.TraceError, match=r"(?s)goes on to change.*print\(state\)"):
        opc.jit(function)(types.SimpleNamespace(), WAVE)

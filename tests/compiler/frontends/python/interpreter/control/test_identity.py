"""A loop or a branch makes no two objects of one, and no one object of several."""

import collections
import copy
import functools
import io
import itertools
import random
from dataclasses import dataclass

import numpy as np
import pytest

import opc
from support.control import CASES, WAVE, assert_like_plain, cases

case = cases(TABLE := [])
SHORT = WAVE[:10]


@dataclass
class Point:
    x: float
    y: float


class Node:
    visits = 0


class Tagged(list):
    tag = 0


@case(SHORT)
def a_list_in_a_tuple_with_two_names_is_one_list(x):
    first = pair = [0.0], 1
    for value in x:
        pair[0][0] += value
        if value < 0:
            pair = [1.0], 2
    return first[0]


@case(SHORT)
def a_view_and_an_iterator_see_what_a_loop_writes(x):
    totals, items = {"a": 0.0}, [0.0]
    view, iterator = totals.values(), iter(items)
    for value in x:
        totals["a"] += value
        items[0] -= value
        if value < 0:
            totals, items = {"a": 1.0}, [1.0]
    return list(view), next(iterator)


@case(SHORT, loops=1)
def a_subclass_of_list_and_an_exception_carry_their_attributes(x):
    items, error = Tagged(), ValueError()
    items.tag = error.count = 0
    for value in x:
        if value > 0:
            items.tag += 1
            error.count += 2
    return items.tag, error.count


@case(SHORT)
def a_class_made_in_the_function_counts_each_iteration(x):
    class Counter:
        count = 0

    for _ in x:
        Counter.count += 1
    return Counter.count


@case((SHORT, []))
def an_object_in_a_list_from_outside_sees_later_changes(x, points):
    last = Point(0.0, 0.0)
    for value in x:
        points.append(point := Point(value, 0.0))
        last.y, last = value, point


@case((SHORT, []), loops=1)
def an_older_object_goes_into_a_list_from_outside_as_itself(x, points):
    point = Point(x[0], x[0])
    for value in x:
        point.x += value
        if value > 0:
            points.append(point)


@case(SHORT)
def each_lambda_keeps_its_own_default(x):
    return [scale(2) for scale in [lambda k, value=value: k * value for value in x]]


@case(SHORT, loops=1)
def a_dataclass_is_printed_as_it_is_in_each_iteration(x):
    point = Point(0.0, 0.0)
    for value in x:
        point.x += float(value)
        print(point)


@case(SHORT)
def a_copy_of_a_subclass_of_list_keeps_its_class_and_its_attributes(x):
    items = Tagged([x * 2])
    items.tag = ["a"]
    copies = copy.copy(items), copy.deepcopy(items)
    return [(type(each) is Tagged, each[0], each.tag is items.tag) for each in copies]


@case(SHORT)
def an_object_that_is_a_key_stays_that_key(x):
    names = {(node := Node()): "first"}
    for value in x:
        if value > 9:
            node = Node()
    return names.get(node)


@case(SHORT, loops=1)
def a_loop_carries_what_only_a_set_a_class_or_a_view_holds(x):
    class Shared:
        count = [0]  # noqa: RUF012

    nodes, lists = {Node()}, {"a": [0]}.values()
    for node in nodes:
        node.visits = 0
    for value in x:
        if value > 0:
            Shared.count[0] += 1
            for node, items in zip(nodes, lists, strict=True):
                node.visits += 2
                items[0] += 3
    return Shared.count, [node.visits for node in nodes], list(lists)


@case(SHORT, WAVE[:6])
def a_cache_that_the_function_makes_holds_traced_values(x):
    @functools.lru_cache(3)
    def best(i):
        return x[i] if i < 2 else max(best(i - 1), best(i - 2) + x[i])

    return best(len(x) - 1), tuple(best.cache_info())


@case(SHORT)
def an_item_that_a_loop_has_appended_is_itself(x):
    pairs, total = [(value, 2 * value) for value in x], 0.0
    for first in pairs:
        for second in pairs:
            if first is not second:
                total += first[0] * second[1]
    return total


@case(SHORT)
def an_object_that_a_loop_has_appended_is_one_key(x):
    nodes = [Node() for _ in x]
    return nodes[0] in {nodes[0]}


@case((SHORT, []))
def a_list_that_a_generator_hands_on_sees_later_changes(x, found):
    last = [0.0]
    for value in x:
        last[0] += 1
        last = [value]
        found.extend(each for each in [last])


@case(SHORT)
def the_dict_of_an_object_stays_its_own(x):
    fields = vars(point := Point(0.0, 0.0))
    for value in x:
        point.x += value
        if value < 0:
            point = Point(1.0, 1.0)
    return fields["x"]


@case(SHORT)
def each_iteration_sees_the_factory_that_the_last_has_set(x):
    counts, total = collections.defaultdict(int), 0
    for _ in x:
        total += counts.default_factory()
        counts.default_factory = lambda: 5
    return total


@case(SHORT)
def a_cache_that_a_loop_fills_calls_its_function_once(x):
    calls, total = 0, 0.0

    @functools.cache
    def twice(k):
        nonlocal calls
        calls += 1
        return 2 * k

    for value in x:
        total += twice(3) * value
    return total, calls


@pytest.mark.parametrize(CASES, TABLE)
def test_like_plain(function, calls, loops):
    assert_like_plain(function, calls, loops)


def counter():
    counts = itertools.count()
    return lambda: next(counts)


@pytest.mark.parametrize(
    ("make", "use"),
    [
        (counter, lambda f: f()),
        (itertools.count, next),
        (lambda: functools.partial(next, iter("abc")), lambda f: f()),
        (lambda: random.Random(1), lambda x: x.random()),
        (io.StringIO, lambda x: x.write("a") + x.tell()),
    ],
    ids=["closure", "iterator", "partial", "random", "file"],
)
def test_each_iteration_appends_an_object_of_its_own(make, use):
    def function(x):
        made = [make() for _ in x]
        return use(made[0]), use(made[0]), use(made[1])

    assert_like_plain(function, [(SHORT,)])


@pytest.mark.parametrize(
    ("make", "method"), [(list, "copy"), (np.array, "sum")], ids=["list", "array"]
)
def test_a_method_of_what_a_branch_makes_is_refused(make, method):
    @opc.jit
    def function(x):
        if x[0] > 0:
            items = make([1.0])
            read = getattr(items, method)
        else:
            items = make([2.0])
            read = getattr(items, method)
        items[0] += x[1]
        return read()

    with pytest.raises(opc.TraceError, match=r"refers to a new object|that is shared"):
        function(WAVE)

import dataclasses
import gc

import pytest

from opc.runtime import imports


def pair(default):
    fields = [("first", int), ("second", int, default)]
    return dataclasses.make_dataclass("Pair", fields, frozen=True)


def test_dataclasses_with_the_same_source_keep_their_own_defaults_and_identities():
    with imports.quickly():
        one, other = pair(1), pair(2)
    assert (one(0).second, other(0).second) == (1, 2)
    assert one(0, 5) == one(0, 5) != other(0, 5)
    with pytest.raises(dataclasses.FrozenInstanceError):
        other(0).first = 1


def test_python_is_left_as_it_was_even_after_a_failure():
    before = dict(vars(dataclasses)), gc.get_threshold()
    with pytest.raises(ImportError), imports.quickly(), imports.quickly():
        raise ImportError
    assert (vars(dataclasses), gc.get_threshold()) == before


def test_what_the_user_has_frozen_stays_frozen():
    gc.freeze()
    try:
        with imports.quickly():
            _kept = [[] for _ in range(20_000)]
        assert gc.get_freeze_count() > 0
    finally:
        gc.unfreeze()

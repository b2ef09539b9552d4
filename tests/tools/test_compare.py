from dataclasses import dataclass

import numpy as np
import pytest

from dataflow.tools.compare import copied, difference


@dataclass
class Holder:
    values: np.ndarray


def test_a_copy_keeps_strides_flags_and_overlaps():
    whole, fixed = np.arange(24.0).reshape(4, 6), np.broadcast_to(np.arange(3), (2, 3))
    given = [whole[::-1, ::2], {"row": whole[1]}, Holder(whole.T), fixed, np.empty(0), np.sin]
    twin = copied(given)
    assert difference(given, twin) is None
    assert [twin[k].strides for k in (0, 3)] == [given[k].strides for k in (0, 3)]
    assert not twin[3].flags.writeable
    twin[1]["row"][0] = -1
    assert (twin[0][2, 0], twin[2].values[0, 1], whole[1, 0]) == (-1, -1, 6)


def test_a_copy_keeps_identities_and_leaves_generators_alone():
    items, generator = [1.0], np.random.default_rng(0)
    first, second, own = copied((items, items, generator))
    assert first is second is not items
    assert own.random() == generator.random()


@pytest.mark.parametrize(
    "expected, actual, says",
    [
        (np.ones(3), np.ones(3, np.float32), "dtype float32, not float64"),
        (np.ones(3), np.ones(4), "shape (4,), not (3,)"),
        ((1, np.arange(3)), (1, np.array([0, 1, 3])), "the result[1][2] is 3, not 2 (1 of 3"),
        (np.array([1e30, 1, 1]), np.array([1e30, 1, 1.001]), "[2] is 1.001"),
        (np.zeros(2), np.array([0, 1e-20]), "[1] is 1e-20, not 0.0"),
        (np.full(2, 1e-20), np.zeros(2), "[0] is 0.0, not 1e-20"),
        (np.array([np.inf]), np.array([np.nan]), "nan, not inf"),
        (np.float64(1), np.ones(()), "ndarray, not float64"),
        ({"a": 1}, {"b": 1}, "keys"),
        ([1, 2], [1], "1 items, not 2"),
        ("a", "b", "'b', not 'a'"),
    ],
)
def test_a_difference_is_named(expected, actual, says):
    assert says in difference(expected, actual)


def test_rounding_is_no_difference():
    assert difference(np.array([0, 1, np.nan]), np.array([1e-16, 1 + 1e-15, np.nan])) is None
    assert difference(2.0, np.float64(2)) is None

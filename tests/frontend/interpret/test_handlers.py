"""`try` statements whose outcome is known at compile time."""

from types import SimpleNamespace

import numpy as np
import pytest

import dataflow as df
from tests.support import agree, agree_raising, agree_with, cases, refuses, sample

V, M = sample(4), sample((3, 2))
TABLE = {}


def scaled(a, options):
    try:
        scale = options["scale"]
    except (IndexError, KeyError):
        scale = 2
    except LookupError:
        scale = 3
    else:
        scale += 1
    return a * scale


def length(x):
    try:
        return len(x)
    except TypeError as error:  # noqa: F841
        return -1


def is_iterable(x):
    try:
        iter(x)
    except TypeError:
        return False
    return True


def squared(x):
    try:
        return x @ x
    except TypeError:
        return x * x


def last_axis(a):
    try:
        _, count = a.shape
    except Exception:
        count = 0
    return count


def keeps_earlier_work(a, state):
    done = 0
    try:
        a += 1
        if a[0] > 0:
            done = 1
        for _ in range(len(a)):
            done += 2
        state.count += 1
        done = state.missing
    except AttributeError:
        return done


def returns_first(a):
    try:
        if a[0] > 0:
            return 1.0
        b = a * 2
        a.unit = "m"
    except AttributeError:
        return b.sum()


def validated(mode, state):
    state.count += 1
    if mode != "fast":
        raise ValueError(f"no mode {mode}")
    return 2


def from_a_helper(mode, state):
    try:
        try:
            return validated(mode, state)
        except KeyError:
            return 0
    except ValueError:
        state.count -= 1
        return 1


def in_a_loop(a, options):
    total = 0.0
    for x in a:
        try:
            if x > 2:
                break
            total += options["weight"] * x
        except KeyError:
            total -= x
            continue
        total += 1
    return total


def over_a_generator(options):
    total = 0
    try:
        for value in (options[key] for key in "abc"):
            total += value
    except KeyError:
        total = -total
    return total


@cases(
    (scaled, V, {}),
    (scaled, V, {"scale": 0.5}),
    *((length, x) for x in (V, 1.5, np.float32(1), np.array(2.0), None, (1, 2))),
    *((is_iterable, x) for x in (V, 1.5, np.array(2.0), None, (1, 2), "ab")),
    (squared, 1.5),
    (squared, V),
    (last_axis, V),
    (last_axis, M),
    (keeps_earlier_work, V, SimpleNamespace(count=0)),
    (keeps_earlier_work, V - 9, SimpleNamespace(count=0)),
    (returns_first, V),
    (returns_first, -V),
    (from_a_helper, "fast", SimpleNamespace(count=0)),
    (from_a_helper, "slow", SimpleNamespace(count=0)),
    (in_a_loop, V, {}),
    (in_a_loop, V + 2, {"weight": 2.0}),
    (over_a_generator, {"a": 1, "b": 2}),
    (over_a_generator, {"a": 1, "b": 2, "c": 4}),
)
def test_folded(function, args):
    agree(function, *args)


def test_other_exceptions_pass_through():
    def pick(a, k, options):
        try:
            x = a[k]
        except KeyError:
            return 0
        else:
            return x + options["offset"]

    agree(pick, V, 1, {"offset": 1})
    agree_raising(IndexError, pick, V, 9, {"offset": 1})
    agree_raising(KeyError, pick, V, 1, {})


def test_a_changed_global_changes_the_outcome(monkeypatch):
    def look_up(x):
        try:
            return x * TABLE["scale"]
        except KeyError:
            return x

    agree_with(compiled := df.program(look_up), look_up, 2.0)
    monkeypatch.setitem(TABLE, "scale", 3.0)
    agree_with(compiled, look_up, 2.0)


def by_index(a):
    try:
        return a[int(a[0])]
    except LookupError:
        return 0


def by_value(a):
    try:
        if a[0] > 0:
            raise ValueError("positive")
    except ValueError:
        return 0


def on_both_sides(a):
    found = {"count": 0}
    try:
        if a[0] > 0:
            return 5
        else:
            found["count"] = 1
            return found["missing"]
    except KeyError:
        return found["count"]


def singular(a):
    try:
        return np.linalg.cholesky(np.diag(a))
    except ValueError:
        return 0


def calls_back(a):
    try:
        df.callback(print)(a)
    except KeyError:
        return 0


def out_of_memory(a):
    try:
        return np.zeros(len(a) ** 3)
    except MemoryError:
        return 0


def warned(a):
    try:
        return a[0] / a[1]
    except RuntimeWarning:
        return 0


def uses_the_exception(a):
    try:
        return a.missing
    except AttributeError as error:
        return str(error)


def cleans_up(a):
    try:
        return a[0]
    finally:
        a[0] = 0


def yields(a):
    def items():
        try:
            yield 1
        except KeyError:
            yield 2

    for _ in items():
        return {}["missing"]


def makes_an_iterator(a):
    try:
        map(abs, a[0])
    except TypeError:
        return 0


def uses_an_iterator(a):
    items = map(abs, a[0])
    try:
        return list(items)
    except TypeError:
        return 0


def numpy_raises(a):
    try:
        return a.sum(axis=3)
    except ValueError:
        return 0


def overflows(a):
    try:
        return len(a) + 10**30
    except OverflowError:
        return 0


def writes_to_a_broadcast(a):
    repeated, _ = np.broadcast_arrays(a[:1], a)
    try:
        repeated[0] = 1
    except ValueError:
        return 0


def imports(a):
    try:
        import a_module_that_may_come_later  # noqa: F401
    except ImportError:
        return 0


REFUSED = [by_index, by_value, on_both_sides, singular, calls_back, out_of_memory, warned]
REFUSED += [uses_the_exception, cleans_up, yields, imports, makes_an_iterator, uses_an_iterator]
REFUSED += [numpy_raises, overflows, writes_to_a_broadcast]


@pytest.mark.parametrize("function", REFUSED)
def test_refused(function):
    refuses(function, V, match="`try`")

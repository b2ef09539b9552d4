"""datetime64 and timedelta64."""

import numpy as np
import pytest

import dataflow as df
from tests.frontend.encodings.support import agree, functions, makers
from tests.support import refuses

HOUR = np.timedelta64(1, "h")


def stamps(dtype="M8[s]"):
    return np.array([100, -7001, "NaT", 900, 930, 500000], object).astype(dtype)


def update(t, d):
    t += d
    t[3:] -= HOUR
    t[np.isnat(t)] = t[0]
    return t


def sessions(t, d):
    last, total = t[0], np.timedelta64(0, "s")
    for now in t:
        if now - last > d:
            total += now - last
            last = now
    return last, total


@makers(
    seconds=lambda: (stamps(), np.timedelta64(5, "m")),
    days=lambda: (stamps("M8[D]"), np.timedelta64(-100, "s")),
    durations=lambda: (stamps("m8[us]"), np.timedelta64("NaT", "ns")),
    swapped=lambda: (stamps().astype(">M8[s]"), np.timedelta64(3, "s")),
)
@functions(
    update,
    sessions,
    lambda t, d: (t + d, t - t[0], t + 1, t >= t[3] + d, t == t, t != t, t[2] == t[2], d > 0),
    lambda t, d: (np.diff(t), np.diff(t) / d, np.diff(t) // d, np.diff(t) % d, abs(t - t[0])),
    lambda t, d: (d * 2, 1.5 * d, d / -7, d // -7, d / 2.5, d / 0, d * np.nan, -d),
    lambda t, d: (t.min(), t.max(), t[3:].max(), t.argmax(), np.maximum(t, t[3] + d)),
    lambda t, d: (np.sort(t), np.unique(t), np.searchsorted(np.sort(t), t[0] + d)),
    lambda t, d: (np.diff(t).sum(), np.diff(t[3:]).mean(), np.cumsum(np.diff(t[::-1]))),
    lambda t, d: (np.where(t > t[0], t, t[0] + d), np.concatenate([t, t + d]), t[::2], t[1], d),
    lambda t, d: (t.astype(np.int64), d.astype("m8[h]"), np.arange(6).astype("m8[m]") + t),
    lambda t, d: (t + np.timedelta64(len(t), "D"), isinstance(t[0], np.datetime64), t.dtype.str),
)
def test_operations(function, make):
    agree(function, make)


@functions(
    lambda t: (t.astype("M8[D]"), t.astype("datetime64[ms]"), t[1].astype("M8[7s]")),
    lambda t: t - np.datetime64("1970-01-02"),
)
def test_conversions_round_down(function):
    agree(function, lambda: (stamps(),))


def test_a_long_list_of_durations():
    agree(lambda gaps: max(gaps), lambda: ([np.timedelta64(k, "s") for k in range(40)],))


@functions(
    lambda t: t.astype("M8[M]"),
    lambda t: t + np.timedelta64(1, "M"),
    lambda t: t + t,
    lambda t: t == 100,
    lambda t: t > "1970-01-01",
    lambda t: t.sort(),
    lambda t: t.max(initial=t[0]),
    lambda t: t - np.datetime64("now"),
)
def test_refusals(function):
    refuses(function, stamps())


@pytest.mark.parametrize("function", [np.max, np.sort, np.argmax])
def test_a_list_of_times_gives_numpys_answer(function):
    def on_list(a):
        return function([a[0], a[1]])

    days = np.array(["2020-06-15", "2020-01-01"], "M8[D]")
    assert np.array_equal(df.program(on_list, python_steps=True)(days), on_list(days))

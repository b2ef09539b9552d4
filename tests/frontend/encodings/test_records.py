"""Structured arrays, packed and aligned."""

import numpy as np

import dataflow as df
from tests.frontend.encodings.support import agree, agree_raising, functions, makers, mapped
from tests.support import refuses

FIELDS = [("id", "i4"), ("x", "f8"), ("v", "f4", 2), ("ok", "?")]
RICH = [*FIELDS, ("name", "U2"), ("t", "M8[s]"), ("inner", [("a", "i2"), ("b", ">f8")])]
UNIFORM = [("id", "i8"), ("x", "f8"), ("v", "f8", 2), ("ok", "i8")]


def table(dtype, count=5):
    a = np.zeros(count, dtype)
    a["id"] = np.arange(count)[::-1] % 5
    a["x"] = 1.5 * a["id"]
    a["v"] = np.arange(2 * count).reshape(count, 2)
    a["ok"] = a["id"] % 2
    return a


def by_field(a):
    a["x"] += a["v"][:, 0]
    a["v"] *= 2
    a["ok"][1] = 0
    a[2]["x"] = 8
    a["x"][a["x"] > 9] = -1
    return a


def by_record(a):
    best = a[0]
    for record in a:
        record["x"] += record["v"].sum()
        if record["x"] < best["x"]:
            best = record
    best["id"] = 99
    return best


def whole_records(a):
    a[0], a[1] = a[1], a[0]  # a record is a view, so this copies one of them
    a[2:] = a[:-2]
    a[4] = (1, 2.5, (3, 4), True)


def permuted_by_a_field(a):
    a[a["id"]] = a.copy()


def unpacked(a):
    total = 0.0
    for number, x, v, _ in a:
        total += number * x + v[0]
    return total


@makers(
    packed=lambda: (table(FIELDS),),
    aligned=lambda: (table(np.dtype(FIELDS, align=True)),),
    strided=lambda: (table(UNIFORM, 10)[::-2],),
    mapped=lambda: (mapped(table(FIELDS)),),
)
@functions(
    by_field,
    by_record,
    whole_records,
    permuted_by_a_field,
    unpacked,
    lambda a: (a["x"], a[1]["v"], a[1:], a[a["x"] > 2], a[np.argsort(a["x"])], np.zeros_like(a)),
    lambda a: (len(a), a.shape, a.dtype.names, isinstance(a[0], np.void), a["v"].T @ a["x"]),
)
def test_fields_and_records(function, make):
    agree(function, make)


def test_nested_fields_dates_and_unread_strings():
    def function(a):
        a["inner"]["b"] += a["x"]
        a[1]["inner"]["a"] = 4
        a["t"][1:] += np.timedelta64(1, "m")
        return a["inner"], a["t"] - a[0]["t"], a[::2].copy()

    agree(function, lambda: (table(RICH),))


def test_assigning_records_keeps_the_fields_that_a_view_leaves_out():
    def function(part, whole):
        part[0] = part[1]

    def hidden():
        whole = table(UNIFORM)
        return whole[["id", "ok"]], whole

    agree(function, hidden)


def test_new_arrays():
    def function(a):
        new, dates = np.zeros((2, len(a)), a.dtype), np.empty(2, "M8[s]")
        new[1]["x"], dates[:] = a["x"], a["t"][0]
        return new, dates, np.zeros(2, [("a", "f8"), ("b", "i2")]), np.zeros(3, ">f4")

    agree(function, lambda: (table(RICH),))


def test_recarray():
    def function(a):
        a.x += 1
        a[0].id = 5
        return a.x, a[1].v, a[1:], a[0]

    agree(function, lambda: (table(FIELDS).view(np.recarray),))


def test_errors():
    def overflow(a):
        a["id"][0] = 2**40

    for kind, function in (
        (ValueError, lambda a: a["none"]),
        (ValueError, lambda a: a[0]["none"]),
        (IndexError, lambda a: a[9]),
        (OverflowError, overflow),
    ):
        agree_raising(kind, function, lambda: (table(FIELDS),))


@functions(
    lambda a: a[["x", "id"]],
    lambda a: a["name"],
    lambda a: a == a,
    lambda a: np.concatenate([a, a]),
    lambda a: np.ascontiguousarray(a["x"]),
)
def test_refusals(function):
    refuses(function, table(RICH))


def test_a_record_at_a_0d_index_is_a_view():
    def store(records, i):
        records[i]["x"] = 9

    df.program(store)(records := np.zeros(2, [("x", "f8"), ("y", "f8")]), np.array(1))
    assert records["x"].tolist() == [0, 9]

"""Lists and dicts that change, comprehensions, and lists of run-time length."""

import copy
import heapq
import math
from collections import deque

import numpy as np
import pytest

import dataflow as df
from dataflow.frontend.build_graph import build_graph
from tests.support import agree, agree_or_raise, agree_raising, refuses, sample

LONG = 19  # too long to unroll, and longer than a list's first capacity


@pytest.mark.parametrize("n", [0, 1, LONG])
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int16])
def test_a_history_of_numbers(n, dtype):
    def history(a, n):
        seen = []
        for k in range(n):
            seen.append(a[k % 3] * 2)
        return np.array(seen), len(seen), seen

    agree(history, sample(3, dtype), n)


def test_the_length_of_a_list_is_not_a_guard():
    def history(n):
        seen = []
        for k in range(n):
            seen.append(k / 2)
        return np.array(seen), [k * k for k in range(n)]

    assert not any(
        "3" in guard.needs.split() for guard in build_graph(history, (3,), {}).sdfg.signature.guards
    )


@pytest.mark.parametrize("n", [0, 3])
def test_items_of_several_types(n):
    def mixed(a, n):
        seen = [0]
        while len(seen) <= n:
            seen.append(seen[-1] + a[0])
        return seen, np.array(seen), np.array(seen, dtype=np.float32), sum(seen), max(seen)

    agree(mixed, sample(2, np.float32), n)


@pytest.mark.parametrize("n", [0, LONG])
def test_a_history_of_arrays(n):
    def frames(u, n):
        kept = [u.copy()]
        for _ in range(n):
            u = u * 0.5 + kept[-1][::-1]
            kept.append(u)
        return np.array(kept), np.stack(kept, axis=1), np.mean(kept, axis=0), kept[0] * 1, kept

    agree(frames, sample(3), n)


@pytest.mark.parametrize("n", [0, 2, LONG])
def test_joining_ragged_arrays(n):
    def join(a, n):
        parts = []
        for k in range(n):
            parts.append(a[: k % 3] + k)
        return np.concatenate(parts), np.hstack(parts), np.vstack(parts[:1])

    def stack(a, n):
        return np.array([a[:k] for k in range(n)])

    agree_or_raise(ValueError, join, sample(3), n)
    agree_or_raise(ValueError, stack, sample(3), n)


def test_joining_a_long_list_takes_no_output():
    def join(a, n):
        return np.concatenate([a + k for k in range(n)], 0, None)

    refuses(join, sample(3), LONG, match="too many positional")


def test_tuples_and_nested_lists():
    def pairs(a):
        found, table = [], []
        for i in range(len(a)):
            row = []
            for j in range(len(a)):
                row.append(a[i] * j)
                if a[i] < a[j]:
                    found.append((i, j, a[i] - a[j]))
            table.append(row)
        return found, np.array(found), table, np.array(table), sum(d for _, _, d in found)

    agree(pairs, sample(4))
    agree(pairs, sample(1))


@pytest.mark.parametrize("k", [0, 1])
def test_tuples_of_several_types_pass_through_a_branch(k):
    def pick(a, k):
        rows = [(0, 1)]
        while len(rows) < len(a):
            rows.append((a[0], 2))
        return rows[k] if a[1] < 9 else (3, 4)

    agree(pick, sample(2), k)


@pytest.mark.parametrize("n", [0, LONG])
def test_unzipping(n):
    def unzip(a, n):
        history = []
        for k in range(n):
            history.append((k, a * k))
        steps, states = zip(*history)  # noqa: B905
        return steps, steps[1:] + steps, np.array(states), isinstance(steps, tuple)

    agree_or_raise(ValueError, unzip, sample(2), n)


def test_sorting_a_static_list_of_arrays():
    def contract(corners, n):
        points = [corner.copy() for corner in (corners[0], corners[1], corners[2])]
        for _ in range(n):
            points.sort(key=lambda p: p @ p)
            points[-1] = np.mean(points[:-1], axis=0)
        return points[0] * 1

    agree(contract, sample((3, 2)), LONG)


def test_a_repeated_list_as_a_shape():
    def column(a, rank):
        shape = [1] * rank
        shape[0] = -1
        return a.reshape(shape)

    agree(column, sample(3), 3)


def test_a_stack_and_a_queue():
    def search(edges, start):
        seen, order = np.zeros(len(edges), bool), []
        stack = [start]
        while stack:
            node = stack.pop()
            if not seen[node]:
                seen[node] = True
                order += [node]
                stack.extend(k for k in range(len(edges)) if edges[node, k])
        frontier, depth = [start], 0
        while frontier and depth < 3:
            frontier = [k for node in frontier for k in range(len(edges)) if edges[node, k]]
            depth += 1
        return order, frontier, seen[order]

    agree(search, sample((4, 4), bool), 1)


@pytest.mark.parametrize(
    "use",
    [
        lambda xs: (xs.insert(1, xs[-1]), xs.pop(0), xs.pop()),
        lambda xs: (xs.reverse(), xs.index(xs[1]), xs.count(xs[0]), xs[0] in xs),
        lambda xs: (xs.remove(xs[1]), xs + xs[1::2]),
        lambda xs: (xs.copy() == xs, xs.extend(xs), xs.clear()),
        lambda xs: xs.sort(reverse=True),
    ],
)
def test_methods(use):
    def run(a, use):
        xs = [x for x in a if x > -2]
        return use(xs), xs

    agree(run, sample(LONG), use)


def test_methods_of_static_lists():
    def methods(x, y):
        xs = [x, y, 1]
        xs.insert(1, 2.5)
        xs.reverse()
        xs[:1] = [7, 8]
        last = xs.pop()
        return xs * 2, last, xs.pop(0), (x, y) < (x, 9), [x] == [y]

    agree(methods, 1.5, 3)


@pytest.mark.parametrize("k", [-3, 2, 3])
def test_indexing(k):
    def index(n, k):
        xs = [0.0] * n
        for i in range(1, n):
            xs[i] = xs[i - 1] + i
        return xs[k]

    agree_or_raise(IndexError, index, 3, k)


def test_a_table_of_lists():
    def paths(n):
        ways = [[1] * n for _ in range(n)]
        for i in range(1, n):
            for j in range(1, n):
                ways[i][j] = ways[i - 1][j] + ways[i][j - 1]
        return ways

    agree(paths, LONG)


@pytest.mark.parametrize("n", [0, 2, LONG])
def test_comprehensions(n):
    def build(a, n):
        return (
            np.array([a[k % 3] * k for k in range(n)]),
            np.array([[i * j for j in range(n)] for i in range(2)]),
            np.array([a * k for k in range(n)]),
            np.array([a[k % 2 : k % 2 + 2] for k in range(n)]),
            [(k, x) for k in range(n) for x in a if x > 0 if k % 9 == 1],
            [y for x in a if (y := x * n) > 0],
            {name: a * k for k, name in enumerate("uv")},
        )

    agree(build, sample(3), n)


def test_a_comprehension_that_must_be_static():
    def shaped(a, rank):
        x, y = [a[k] for k in range(len(a))]
        return np.zeros([2 for _ in range(rank)]), x, y, tuple(k for k in range(rank))

    agree(shaped, sample(2), 3)


def test_a_helper_returns_a_list_from_two_places():
    def newton(x, limit):
        errors = []
        for _ in range(limit):
            x = (x + 2 / x) / 2
            errors.append(abs(x * x - 2))
            if errors[-1] < 1e-6:
                return x, errors
        return -x, errors

    def solve(x, limit):
        root, errors = newton(x, limit)
        return root, np.array(errors), errors[-1]

    agree(solve, 5.0, 2)
    agree(solve, 5.0, 30)


def test_a_helper_appends():
    def note(log, x):
        if x > 0:
            log.append(x)

    def positives(a):
        log = []
        alias = log
        for x in a:
            note(alias, x)
        return log

    agree(positives, sample(6))


def test_lists_and_dicts_change_in_loops_and_branches():
    def evolve(a, n):
        fields, levels = {"u": a, "t": 0}, [a, a * 2]
        for step in range(n):
            fields["u"] = fields["u"] * 0.5
            if step % 2:
                fields["t"] += 0.5
                continue
            levels[0], levels[1] = levels[1], levels[0] + 1
        return fields, levels

    agree(evolve, sample(3), 0)
    agree(evolve, sample(3), LONG)


def test_a_list_of_levels_that_are_written():
    def levels(a, count):
        grids = []
        for level in range(count):
            grids.append(np.zeros(len(a) >> level))
        for level in range(count):
            grids[level][:] = a[:: 2**level]
        return grids

    agree(levels, sample(8), 3)


def test_lists_chosen_at_run_time_keep_their_identity():
    def classify(a):
        by_sign, cells = {"low": [], "high": []}, [[] for _ in range(3)]
        for k, x in enumerate(a):
            by_sign["low" if x < 0 else "high"].append(x)
            cells[int(abs(x))].append(k)
        return by_sign, cells

    agree(classify, sample(LONG))


def test_deques_and_heaps():
    def queues(a):
        recent, heap, total = deque(maxlen=3), [(0.5 + a[0], -1)], 0
        for k, x in enumerate(a):
            recent.append(x)
            heapq.heappush(heap, (x, k))
            total += recent[0]
        first = [heapq.heappop(heap) for _ in range(len(a) // 9)]
        return total, recent.popleft(), recent.pop(), list(recent), first, heap

    def heapified(a):
        heap = a.tolist()
        heapq.heapify(heap)
        return heap

    agree(queues, sample(LONG))
    agree(heapified, sample(LONG))
    refuses(lambda a: deque(a), sample(2), match="Returning")


def test_dicts():
    def entries(x, k):
        d = dict(a=x, b=2)  # noqa: C408
        d.update({"c": x * 2}, e=1)
        del d["b"]
        d.setdefault("f", x)
        table = {1: 0.5, 2: x}
        return {**d, "g": d.pop("e")}, d.get("z", 3), list(d.items()), table[k[0]], "a" in d

    agree(entries, 1.5, np.array([2]))
    agree_raising(KeyError, entries, 1.5, np.array([3]))


def test_run_time_index_into_a_tuple():
    def pick(a, b, which):
        dx, dy = ((0, 1), (1, 0), (-1, 0))[which[0]]
        return dx, dy, (a, b, a + b)[which[0]] * 2

    agree(pick, sample(2), sample(2, seed=1), np.array([2]))
    agree_raising(IndexError, pick, sample(2), sample(2, seed=1), np.array([3]))


def test_copies_that_would_show_are_refused():
    def stale(u, n):
        kept = []
        for _ in range(n):
            u += 1
            kept.append(u)
        return np.array(kept)

    def written(u, n):
        kept = [u]
        while len(kept) < n:
            kept.append(u * 2)
        kept[0][0] = 1

    def returned(u, n):
        kept = [u]
        while len(kept) < n:
            kept.append(u * 2)
        return kept

    refuses(stale, sample(2), LONG, match="changed in place")
    agree(stale, sample(2), 3)
    refuses(written, sample(2), LONG, match="Writing to an array in a list")
    refuses(returned, sample(2), LONG, match="also be an argument")


def test_changes_that_could_be_lost_are_refused():
    def chosen(a):
        first = [1.0]
        either = first if a[0] > 0 else [2.0]
        first[0] = 5.0
        return either

    def while_looping(a):
        queue = [x for x in a if x > 0]
        for x in queue:
            if x > 1:
                queue.append(x / 2)
        return queue

    def argument(items):
        items.append(1)

    refuses(chosen, sample(1), match="Changing this list")
    refuses(while_looping, sample(LONG), match="in a loop over it")
    refuses(argument, [1], match="Changing the length")


@pytest.mark.parametrize("key", [slice(-3, -1), slice(None, None, 2), slice(9, 2, -3), slice(5, 1)])
def test_deleting_a_slice(key):
    def thinned(a):
        grown, fixed = [x for x in a if x > -2], [a[0], 1.0, 2.0, 3.0]
        del grown[key.start : key.stop : key.step], fixed[key]
        return np.array(grown), fixed

    agree(thinned, sample(LONG))


@pytest.mark.parametrize(("start", "stop"), [(2, 5), (-2, 99), (6, 3)])
def test_assigning_to_a_slice(start, stop):
    def spliced(a, start, stop):
        items = [x for x in a if x > -2]
        items[start:stop] = items[:2][::-1]
        return np.array(items)

    agree(spliced, sample(LONG), start, stop)


RATES = {0.5: 1, 2.0: 2, 3: 4}


def test_a_float_key_that_is_known_only_at_run_time():
    for key in (0.5, 3.0, np.float32(2)):
        agree(lambda key: RATES[key], key)
    agree_raising(KeyError, lambda key: RATES[key], 0.25)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: (x in [1.0, x], (x, 2) == (x, 2), [y, 0.0].count(y), [1.0, x].index(x)),
        lambda x, y: (x in (0.5, 1.0), (x, 1.0) == (2.0, y)),
    ],
)
def test_a_nan_is_found_in_a_container_that_holds_that_very_object(function):
    agree(function, math.nan, math.nan)


@pytest.mark.parametrize(
    "function", [lambda x, y: x in [y], lambda x, y: (x,) == (y,), lambda x, y: [np.nan].count(x)]
)
def test_two_nans_that_may_be_one_object_are_an_error(function):
    agree(function, 1.0, math.nan)
    with pytest.raises(NotImplementedError, match="two NaNs"):
        df.program(function)(np.nan, np.nan)


def test_a_deque_is_one_in_every_respect():
    def run(a):
        window = deque(a[:2], maxlen=3)
        other = copy.copy(window)
        were_equal = window == other
        other.append(a[2])
        is_deque = isinstance(window, deque) and type(window) is deque
        return were_equal, window == other, window != other, len(window), other.maxlen, is_deque

    def growing(a):
        window = deque(a[:2], maxlen=2)
        for x in window:
            window.append(x)

    agree(run, sample(4))
    agree_raising(RuntimeError, growing, sample(4))


@pytest.mark.parametrize("maxlen", [None, 3, -1])
@pytest.mark.parametrize("n", [2, LONG])
def test_a_deque_extended_by_itself(n, maxlen):
    def run(a, maxlen):
        window = deque(a, maxlen)
        window.extend(window)
        return list(window)

    agree_or_raise(ValueError, run, sample(n), maxlen)


def test_a_copy_of_a_tuple_of_run_time_length_is_a_tuple():
    def run(a):
        first, _ = zip(*[(x, -x) for x in a])  # noqa: B905
        return copy.copy(first)

    agree(run, sample(LONG))


def test_python_gets_a_real_deque():
    def run(a, show):
        window = deque(maxlen=2)
        for x in a:
            window.append(x)
            show(window)

    a, texts = sample(4), ([], [])
    run(a, lambda window: texts[0].append(repr(window)))
    df.program(run)(a, df.callback(lambda window: texts[1].append(repr(window))))
    assert texts[0] == texts[1]
    with pytest.raises(TypeError, match="changed a deque"):
        df.program(run)(a, df.callback(deque.clear))


def test_a_view_of_run_time_values_never_reaches_python():
    refuses(lambda a: print({"a": a[0]}.items()), sample(2), match="only in compiled code")
    refuses(lambda a: print(repr({"a": a}.values())), sample(2), match="only in compiled code")

"""Each registered transformation: once where it applies, and once where it must refuse."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pytest

import dataflow as df
from dataflow import ir
from dataflow.ir.target import Target
from dataflow.transformations.framework.registry import REGISTRY, keeping_result
from dataflow.transformations.pipelines.cpu_stencils import profitable_staging
from dataflow.transformations.pipelines.optimize import form_kernels
from tests.graphs import M, N, building, counting, features, indices, nodes, outline
from tests.support import agree_with, sample

A = df.float64[N, M]
SHAPES = [(5, 7), (2, 2)]


@dataclass
class Rule:
    """Two programs or graphs over two matrices, and what shows that the step did its job."""

    applies: Callable
    shows: str | Callable  # an outline, or a test of the new graph
    refuses: Callable
    because: str
    options: dict = field(default_factory=dict)


def program(function, step=df.Graph.simplify):
    def make():
        function.__annotations__ = {"a": A, "b": A}
        return step(df.program(function).graph())

    make.reference = function
    return make


def built(add_nodes):
    def make():
        builder, a, b = building(a=(N, M), b=(N, M))
        add_nodes(builder, a, b)
        return builder.graph()

    return make


def written(function):
    return program(function, lambda graph: graph)


def lowered(function):
    return program(function, df.Graph.lower)


def count(kind, expected):
    return lambda graph: len(nodes(graph, kind)) == expected


def temporaries(*ranks):
    return lambda graph: tuple(len(x.container.shape) for x in nodes(graph, ir.Allocate)) == ranks


def through_a_pair(a, b):
    pair = np.empty(2)
    pair[0], pair[1] = 0.0, 1.0
    for i in range(len(a)):
        pair[0], pair[1] = pair[1], pair[0] + a[i, 0]
    return pair[1]


def halved_while_large(a, b):
    for _ in range(9):
        a[a > 1] /= 2


def weighted_by_row(a, b):
    rows = np.repeat(np.arange(len(a)), np.arange(len(a)) % 3)
    return (rows * np.arange(len(rows))).sum()


def relaxed(a, b):
    for i in range(1, len(a)):
        a[i, 0] = a[i - 1, 0] * np.exp(0.1 * np.int64(b[i, 0] / 3))


def doubled(a, b):
    return a * 2


def chain(a, b):
    return a * 2 + b


def mirrored(a, b):
    t = a * 2
    return t[::-1] + b


def stale(a, b):
    t = a * 2
    a[...] = 0
    b += t


def independent(a, b):
    for i in range(len(a)):
        for j in range(a.shape[1]):
            b[i, j] = a[i, j] + i


def wavefront(a, b):
    for i in range(1, len(a)):
        for j in range(1, a.shape[1]):
            a[i, j] = a[i - 1, j] + a[i, j - 1]


def antidiagonal(a, b):
    for i in range(1, len(a)):
        for j in range(a.shape[1] - 1):
            a[i, j] += a[i - 1, j + 1]


def steep(a, b):
    for i in range(1, len(a)):
        for j in range(a.shape[1] - 2):
            a[i, j] += a[i - 1, j + 2]


def total(a, b):
    s = np.float64(1)
    for i in range(len(a)):
        for j in range(a.shape[1]):
            s += a[i, j]
    return s


def alternating(a, b):
    for _ in range(5):
        b[1:-1] = a[:-2] - a[2:]
        a, b = b, a


def passing_margins(a, b):
    for _ in range(5):
        b[1:-1] = a[:-2] - a[2:]
        b[:1] = a[:1]
        a, b = b, a


def decaying(a, b):
    for _ in range(len(b) - 1):
        a = a / 2 + b
    return a


def averaging(a, b):
    for _ in range(5):
        a = a + a[::-1]
    return a


def searching(a, b):
    for i in range(len(a)):
        b[i, 0] = a[i, 0]
        if a[i, 1] > 0:
            break


def checked(a, b):
    for i in range(len(a)):
        b[i, 1] = a[i, 0]


def copying(a, b):
    b[...] = a


def shifting(a, b):
    a[1:] = a[:-1]


def conditional(a, b):
    for i in range(len(a)):
        for j in range(a.shape[1]):
            if a[i, j] > 0:  # noqa: SIM108
                x = a[i, j]
            else:
                x = b[i, j] * 2
            b[i, j] = x


def skipping(a, b):
    for i in range(len(a)):
        if a[i, 0] > 0:
            continue
        b[i, 0] = 1


@built
def nothing(g, a, b):
    pass


@built
def one_axis(g, a, b):
    with g.map(i=N) as i:
        g.write(b[i, 0], a[i, 1])


@built
def triangle(g, a, b):
    with g.map(i=N) as i, g.map(j=np.minimum(i, M)) as j:
        g.write(b[i, j], a[i, j] + 1)


def summing(wcr, second=None):
    def add_nodes(g, a, b):
        with g.map(i=N, j=M) as (i, j):
            for each in filter(None, [wcr, second]):
                g.write(b[0, 0], a[i, j], each)

    return lambda: built(add_nodes)().lower()


def halving(old, new):
    return old / 2 + new


def stepping(shift):
    @built
    def make(g, a, b):
        with g.loop(i=(1, N)) as i, g.map(j=(1, M)) as j:
            g.write(a[i, j], a[i - 1, j - shift] + b[i, j])

    return make


@built
def scanning(g, a, b):
    with g.map(i=N) as i, g.loop(j=(1, M)) as j:
        g.write(a[i, j], a[i, j - 1] + b[i, j])


def two_statements(back):
    @built
    def make(g, a, b):
        with g.loop(i=(1, N)) as i:
            g.write(a[i, 0], b[i - 1, back] + 1)
            g.write(b[i, 0], a[i, 0] * 2)

    return make


def scaling(is_changed):
    @built
    def make(g, a, b):
        with g.loop(i=N) as i:
            g.write(b[i, 0], g.let("scale", (b if is_changed else a)[0, 0] * 3) + i)

    return make


def buffered(is_shared):
    @built
    def make(g, a, b):
        g.fill(b[0], 1)
        t = g.temporary("t", A)
        with g.loop(i=N) as i:
            g.copy(t[i], a[i])
            g.copy(b[i], t[0 if is_shared else i, ::-1])

    return make


@built
def private_row(g, a, b):
    with g.map(i=N) as i:
        g.copy(t := g.temporary("t", df.float64[M]), a[i])
        g.copy(b[i], t[::-1])


def two_buffers(overlapping):
    @built
    def make(g, a, b):
        g.copy(first := g.temporary("first", A), a)
        g.copy(a, first[::-1])
        g.copy(second := g.temporary("second", A), b)
        g.copy(b, second[::-1])
        if overlapping:
            g.copy(a, first)

    return make


def overwriting(is_read):
    @built
    def make(g, a, b):
        g.fill(b, 1)
        if is_read:
            g.copy(a, b)
        g.fill(b, 2)

    return make


def rereading(is_changed):
    @built
    def make(g, a, b):
        x = g.let("x", a[0, 0])
        g.write((a if is_changed else b)[N - 1, 0], 7)
        g.write(b[1, 1], x + a[0, 0])

    return make


def fixed_loop(count):
    @built
    def make(g, a, b):
        with g.loop(i=count) as i:
            g.write(a[0, 0], a[0, 0] * 2 + i)

    return make


def guarded(bound):
    @built
    def make(g, a, b):
        with g.loop(i=N) as i, g.branch(i < bound):
            g.write(b[i, 0], 1)

    return make


def scheduled(outer, inner):
    @built
    def make(g, a, b):
        with g.map(outer, k=1), g.map(inner, i=N, j=M) as point:
            g.write(b[point], a[point] + 1)

    return make


@built
def adding(g, a, b):
    with g.map(i=N, j=M) as (i, j):
        g.write(b[i, 0], a[i, j], "add")


@built
def one_runtime_call(g, a, b):
    g.fill(g.temporary("t", df.float64[8]), 0)


def twice_guarded(reads):
    @built
    def make(g, a, b):
        k = g.let("k", N - 2)
        for row in (0, 1):
            with g.branch(a[0, 0] > 0 if reads else k > 0):
                g.fill(a[row], -1)

    return make


def centred_corner(a, b):
    corner = a[:, :40]
    return corner - corner.sum(axis=1, keepdims=True)


def smoothing_steps(a, b):
    for _ in range(8):
        a[1:-1, 1:] = a[:-2, 1:] - a[2:, :-1] + b[1:-1, 1:]


def patched(is_read):
    @built
    def make(g, a, b):
        with g.map(i=N, j=M) as point:
            g.write(b[point], a[point] * 2)
        if is_read:
            g.write(a[0, 0], b[1, 0])
        with g.map(i=(1, N)) as i:
            g.write(b[i, 0], i)

    return make


def guarded_rows(is_changed):
    @built
    def make(g, a, b):
        with g.map(i=N) as i, g.branch((b if is_changed else a)[i, 0] > 0), g.map(j=M) as j:
            g.write(b[i, j], a[i, j] + 1)

    return make


def stepping_counter(a, b):
    steps = 0
    for i in range(len(a)):
        if a[i, 0] > 0:
            steps += 1
    return steps


def doubling_counter(a, b):
    steps = 1
    for i in range(len(a)):
        if a[i, 0] > 0:
            steps += steps
    return steps


def has_no_limit(graph):
    return all(check.error != "OverflowError" for check in nodes(graph, ir.Check))


def is_reduced(graph):
    return not features(graph)


def relaxing(a, b):
    for _ in range(3):
        for i, j in df.map[1 : a.shape[0] - 1, 1 : a.shape[1]]:
            a[i, j] = a[i, j] * b[i, j]
        b[0] = a[len(a) // 2]


def potential(a, b):
    return a**-7


AT_I = {"at": "i"}


def formed(function):
    """As the GPU's scheduler finds it."""
    return program(function, lambda graph: df.Graph(form_kernels(graph.sdfg, Target.of("opencl"))))


def without(name, function):
    """As the CPU's pipeline leaves it, but for one pass."""
    return program(function, lambda graph: graph.optimize(skip=[name, "scheduling"]))


def shows(text):
    return lambda graph: text in repr(graph)


def running(step):
    def fill(a, b):
        total = b[0, 0]
        for i in range(len(a)):
            b[i, 1] = total = step(total, a[i, 0])

    return formed(fill)


def rebinding(step):
    def shrinking(a, b):
        x, y = a[0] * 1, b[0] * 1
        for _ in range(2):
            x, y = (x + y)[1:], y[step:] * 2
        return x

    return program(shrinking)


def turning(is_written):
    def turn(a, b):
        x = np.ones(2)
        for i in range(len(a)):
            if is_written:
                x[0] = 3
            x = x[::-1] * a[i, 0]
        return x

    return program(turn)


def summed_twice(a, b):
    return a.sum(axis=0) * a.sum(axis=0)


def summed_again(a, b):
    before = a.sum(axis=0)
    a += 1
    return before * a.sum(axis=0)


def differences(a, b):
    t = a * b
    return t[1:] - t[:-1]


def differences_in_place(a, b):
    t = a * b
    a[1:] = t[1:] - t[:-1]


def summed_into_three_bins(a, b):
    sums = np.zeros(3)
    for i in range(len(a)):
        sums[i % 3] += a[i, 0]
    return sums


def into_three_bins(a, b):
    counts = np.zeros(3, np.int64)
    for i in range(len(a)):
        counts[i % 3] += 1
    return counts


RULES = {
    "distribute": Rule(
        program(differences),
        lambda graph: "call mpi_exchange" in repr(graph),
        program(lambda a, b: a + b[::-1]),
        "across all ranks",
    ),
    "compute_in_consumer": Rule(
        program(differences), "map1(map2 map1)", formed(differences_in_place), "may change"
    ),
    "check_extremes": Rule(
        program(lambda a, b: a[0][b[0].astype(int) % 2]),
        lambda graph: not any(node.errors for node in nodes(graph, ir.Map)),
        program(doubled),
        "just bounds an integer",
    ),
    "hold_by_value": Rule(turning(False), count(ir.Bind, 0), turning(True), "may change|handle"),
    "merge_carried_integers": Rule(
        rebinding(1), lambda graph: "broadcast" not in repr(graph.simplify()), rebinding(2), "equal"
    ),
    "merge_temporaries": Rule(
        lowered(summed_twice), count(ir.Reduce, 1), lowered(summed_again), "nothing to change"
    ),
    "sink_reduction": Rule(
        lowered(lambda a, b: a.sum(axis=0)),
        "map1(reduce1)",
        lowered(lambda a, b: a.sum()),
        "not one map",
    ),
    "split_complex": Rule(
        formed(lambda a, b: abs(a + 1j * b)), shows("hypot"), program(doubled), "nothing complex"
    ),
    "split_interior": Rule(
        program(lambda a, b: np.roll(a, 1, axis=1)), "map1(map1 map1)", program(doubled), "wraps"
    ),
    "coarsen": Rule(
        program(doubled), "map2(map1)", summing("add"), "independent axes", {"factor": 3}
    ),
    "expand_sort": Rule(
        lowered(lambda a, b: (np.argsort(a, axis=0, kind="stable"), b)),
        count(ir.HostCall, 0),
        lowered(lambda a, b: np.sort(a * 1j)),
        "real numbers",
    ),
    "interleave": Rule(
        program(doubled, lambda graph: graph.simplify().apply("coarsen", factor=2)),
        lambda graph: len(nodes(graph, ir.Branch)) == 1,
        program(doubled),
        "2 to 16 iterations",
    ),
    "privatize_in_shared": Rule(
        formed(into_three_bins), shows("@shared"), summing("add"), "one axis|not known"
    ),
    "hold_rows_in_registers": Rule(
        formed(centred_corner), shows("@thread"), formed(lambda a, b: a.sum(axis=1)), "same value"
    ),
    "split_rows_across_grid": Rule(
        formed(lambda a, b: a - a.max(axis=1, keepdims=True)), shows("@block"), scanning, "series"
    ),
    "merge_overwrite": Rule(patched(False), "map2", patched(True), "seen before"),
    "scatter_in_fixed_point": Rule(
        formed(summed_into_three_bins), shows("by maximum"), formed(into_three_bins), "of floats"
    ),
    "sort_scatter": Rule(formed(into_three_bins), shows("order"), summing("add"), "one axis"),
    "tile_time_in_shared": Rule(
        formed(smoothing_steps), shows("@shared"), stepping(1), "two buffers"
    ),
    "sink_guard": Rule(
        guarded_rows(False),
        lambda graph: not nodes(graph, ir.Branch)[0].contains(ir.Map),
        guarded_rows(True),
        "condition",
    ),
    "split_at_wrap": Rule(
        program(lambda a, b: np.roll(a, len(a), axis=1)), "map2 map2", program(doubled), "wraps"
    ),
    "map_to_blocks": Rule(
        formed(lambda a, b: a.sum(axis=1)), shows("@block"), scanning, "running total"
    ),
    "parallel_scan": Rule(
        running(np.add), shows("@shared"), running(lambda s, x: s / 2 + x), "running total"
    ),
    "pragma_swizzle": Rule(program(doubled), "map2(map1)", scanning, "holds a loop"),
    "split_across_grid": Rule(
        formed(lambda a, b: np.sqrt((b * b).sum(axis=0))),
        "map2(reduce1) map1(reduce1) map1(reduce1)",
        program(doubled),
        "around one reduction",
        {"parts": 2},
    ),
    "tile_contraction": Rule(
        formed(lambda a, b: np.sin(a.T @ b)),
        shows("@thread"),
        formed(lambda a, b: np.sin((a[:, :, None] * a[:, None, :] * b[:, 0, None, None]).sum(1))),
        "what a row reads",
    ),
    "tile_in_shared": Rule(
        formed(lambda a, b: a.T.copy()), shows("@shared"), program(doubled), "transposed"
    ),
    "tile_in_registers": Rule(
        formed(lambda a, b: np.abs(a[:, None] - b).sum(2)),
        shows("panel"),
        formed(lambda a, b: (a * b).sum(1)),
        "what a row reads",
    ),
    "jam_in_lanes": Rule(
        formed(lambda a, b: np.cumsum(a, 1)),
        "map1(map1 loop1(map1))",
        program(doubled),
        "same bounds",
        {"lanes": 2},
    ),
    "unroll_and_jam": Rule(
        formed(lambda a, b: a @ b[0]),
        lambda graph: max(len(x.accumulators) for x in nodes(graph, ir.Reduce)) > 0,
        program(doubled),
        "same bounds",
        {"factor": 2, "at": "i"},
    ),
    "tile_time": Rule(
        formed(alternating),
        shows("phase"),
        program(wavefront),
        "from their neighbours",
        {"rows": 5},
    ),
    "rotate_buffers": Rule(
        formed(averaging), shows("ring"), program(doubled), "not an array of a loop"
    ),
    "compare_as_integers": Rule(
        formed(lambda a, b: a.max()), shows("int64"), summing("add"), "float scalar"
    ),
    "hoist_divisions": Rule(
        program(lambda a, b: a[7 % len(a)] * 2),
        shows("digit"),
        program(doubled),
        "nothing to change",
    ),
    "compute_in_place": Rule(
        program(lambda a, b: np.tanh(a @ b.T)), temporaries(2), program(mirrored), "not the last"
    ),
    "update_in_place": Rule(
        formed(decaying), shows("if 0 < "), formed(averaging), "element by element"
    ),
    "copy_broadcasts": Rule(
        formed(lambda a, b: a - a[0]), temporaries(2, 1), formed(lambda a, b: a - b[0]), "a part"
    ),
    "skip_settled_copies": Rule(
        formed(passing_margins), shows("if _ < 2"), formed(alternating), "fixed margins"
    ),
    "reorder_products": Rule(
        program(lambda a, b: a @ b.T @ a[:, 0]),
        shows("if redo"),
        program(lambda a, b: a @ b.T),
        "not another product",
    ),
    "count_in_narrow_lanes": Rule(
        formed(lambda a, b: np.sum(a > 1)), shows("uint16"), summing("add"), "no count"
    ),
    "short_circuit": Rule(
        formed(lambda a, b: np.any(a > 2)),
        "loop1(reduce2)",
        summing("add"),
        "no `any`",
        {"first": 1},
    ),
    "compare_squares": Rule(
        formed(lambda a, b: np.hypot(a, b) < 3), count(ir.Branch, 1), program(doubled), "No `hypot`"
    ),
    "split_into_scalars": Rule(
        program(through_a_pair, lambda graph: graph.simplify()),
        temporaries(0, 0),
        program(lambda a, b: np.sort(a)),
        "constant indices",
    ),
    "separate_full_tiles": Rule(
        program(doubled, lambda graph: graph.simplify().apply("tile", sizes=(2,))),
        count(ir.Branch, 1),
        program(doubled),
        "partial tile",
    ),
    "stage_updates": Rule(
        program(wavefront),
        count(ir.Copy, 2),
        program(lambda a, b: a.sum()),
        "just one array",
        {"at": "i"},
    ),
    "promote_to_scalars": Rule(
        program(
            halved_while_large,
            lambda graph: graph.optimize(skip=["promote_to_scalars", "scheduling"]),
        ),
        temporaries(0),
        program(wavefront),
        "no fixed element",
    ),
    "inline_segments": Rule(
        without("inline_segments", weighted_by_row),
        shows("is_covered"),
        without("inline_segments", lambda a, b: np.repeat(a[:, 0], np.arange(len(a)))),
        "not a temporary|adjacent",
    ),
    "expand_stack": Rule(
        program(lambda a, b: np.argsort(a)),
        count(ir.Map, 1),
        program(lambda a, b: np.argsort(a[0])),
        "several lines",
    ),
    "stop_at_fixed_point": Rule(
        without("stop_at_fixed_point", halved_while_large),
        count(ir.Exit, 1),
        program(wavefront),
        "more than",
    ),
    "tabulate": Rule(
        program(relaxed), count(ir.Branch, 1), program(wavefront), "No math", {"limit": 2}
    ),
    "tile_inner_map": Rule(
        program(doubled, lambda graph: graph.simplify().apply("expand")),
        "map2(map1)",
        program(doubled),
        "does not end",
        {"size": 2},
    ),
    "sort_partially": Rule(
        program(lambda a, b: np.argsort(a)[:, :1] + 0),
        lambda graph: nodes(graph, ir.HostCall)[0].scalars,
        program(lambda a, b: np.argsort(a)),
        "Any place",
    ),
    "unflatten": Rule(
        program(lambda a, b: a.T.reshape(-1) * 2), "map2", program(doubled), "No axis is divided"
    ),
    "use_atomics": Rule(summing("add"), shows("atomically"), summing(halving), "order"),
    "accumulate_locally": Rule(summing("add"), temporaries(0), summing(halving), "order"),
    "branch_to_select": Rule(
        program(conditional, lambda graph: graph.simplify(skip="branch_to_select")),
        count(ir.Branch, 0),
        guarded(1),
        "nothing to change",
    ),
    "change_layout": Rule(
        program(lambda a, b: np.copyto(b, (a * 2)[::-1])),
        lambda graph: nodes(graph, ir.Allocate)[0].container.shape[0] == ir.Index.of("M"),
        program(doubled),
        "seen from outside",
    ),
    "collapse": Rule(triangle, "map2", scanning, "not just one map"),
    "copy_to_map": Rule(lowered(copying), "map2", written(copying), "nothing for"),
    "detect_reduction": Rule(
        program(total), "reduce1(loop1)", program(wavefront), "more than accumulate", AT_I
    ),
    "double_buffer": Rule(program(relaxing), count(ir.Bind, 4), program(doubled), "inside a loop"),
    "expand_powers": Rule(
        program(potential), lambda graph: "power(" not in repr(graph), program(doubled), "no power"
    ),
    "expand": Rule(program(doubled), "map1(map1)", one_axis, "cannot be split"),
    "expand_copy": Rule(lowered(copying), "map2", one_runtime_call, "one call"),
    "expand_library": Rule(
        program(lambda a, b: a @ b.T),
        lambda graph: not nodes(graph, ir.Library) and "reduce" in outline(graph),
        program(doubled),
        "nothing for",
    ),
    "fission": Rule(two_statements(1), "loop1 loop1", two_statements(0), "depends on the second"),
    "flatten": Rule(program(doubled), "map1", one_axis, "only one axis"),
    "fold_conditions": Rule(guarded(N), count(ir.Branch, 0), guarded(M), "nothing to change"),
    "fuse_maps": Rule(program(chain), "map2", program(mirrored), "cannot be fused"),
    "hoist_buffer": Rule(private_row, temporaries(2), buffered(False), "already outside"),
    "hoist_checks": Rule(
        program(checked),
        lambda graph: not nodes(graph, ir.Loop)[0].errors,
        lambda: program(searching)().apply("hoist_checks"),  # one check follows a write
        "No check in this loop can be decided",
    ),
    "hoist_invariants": Rule(
        scaling(False),
        lambda graph: not nodes(graph, ir.Loop)[0].contains(ir.Let),
        scaling(True),
        "depends on the iteration",
    ),
    "inline_nested": Rule(
        written(skipping), count(ir.Exit, 0), program(searching), "nothing to change"
    ),
    "inline_producer": Rule(program(mirrored), "map2", program(stale), "changes|not a temporary"),
    "inline_symbols": Rule(rereading(False), count(ir.Let, 0), rereading(True), "nothing to"),
    "insert_copies": Rule(program(shifting), count(ir.Copy, 2), one_axis, "nothing to change"),
    "interchange": Rule(
        program(wavefront),
        lambda graph: [loop.axis.name for loop in nodes(graph, ir.Loop)] == ["j", "i"],
        program(antidiagonal),
        "breaks a dependence",
        AT_I,
    ),
    "local_storage": Rule(
        program(independent),
        lambda graph: len(indices(graph, "a")) == len(nodes(graph, ir.Copy)) == 1,
        program(wavefront),
        "does not just read",
        AT_I,
    ),
    "loop_to_map": Rule(
        program(independent), "map1(loop1)", program(wavefront), "another order", AT_I
    ),
    "lower_dynamic_block_maps": Rule(
        scheduled("grid", "dynamic_block"), is_reduced, scheduled("grid", "block"), "nothing to"
    ),
    "lower_persistent_maps": Rule(
        scheduled("persistent", "block"), is_reduced, scheduled("grid", "block"), "nothing to"
    ),
    "map_to_loop": Rule(summing(halving), "loop1(loop1)", program(wavefront), "nothing for"),
    "merge_branches": Rule(
        twice_guarded(False), count(ir.Branch, 1), twice_guarded(True), "nothing to change"
    ),
    "move_loop_into_map": Rule(stepping(0), "map1(loop1)", stepping(1), "dependence"),
    "move_loop_out_of_map": Rule(scanning, "loop1(map1)", one_axis, "not just one loop"),
    "nest_graph": Rule(one_axis, count(ir.Nested, 1), nothing, "nothing for"),
    "peel": Rule(scaling(True), count(ir.Tasklet, 3), nothing, "nothing for", {"count": 2}),
    "propagate_values": Rule(
        rereading(False), lambda graph: len(indices(graph, "a")) == 1, rereading(True), "nothing to"
    ),
    "remove_copies": Rule(
        program(lambda a, b: a.copy() + b, lambda graph: graph.simplify(skip="remove_copies")),
        temporaries(2),
        two_buffers(True),
        "nothing to change",
    ),
    "remove_counter_checks": Rule(
        written(stepping_counter), has_no_limit, written(doubling_counter), "nothing to change"
    ),
    "remove_dead_code": Rule(one_runtime_call, temporaries(), one_axis, "nothing to change"),
    "remove_overwritten": Rule(
        overwriting(False), count(ir.Fill, 1), overwriting(True), "nothing to change"
    ),
    "remove_views": Rule(written(mirrored), is_reduced, one_axis, "nothing to change"),
    "reuse_buffer": Rule(
        two_buffers(False), temporaries(2), two_buffers(True), "is free", {"at": "second"}
    ),
    "shrink_buffer": Rule(buffered(False), temporaries(1), buffered(True), "may share"),
    "skew": Rule(
        program(wavefront),
        lambda graph: outline(graph.apply("loop_to_map")) == "loop1(map1)",
        program(steep),
        "earlier front",
        AT_I,
    ),
    "split_reduction": Rule(
        summing("add"), "map1(reduce1(reduce1)) reduce1", summing("add", "maximum"), "in one way"
    ),
    "tile": Rule(program(doubled), "map2(map2)", summing(halving), "order", {"sizes": (2, 3)}),
    "unroll": Rule(fixed_loop(3), count(ir.Tasklet, 3), fixed_loop(N), "N.* is not a constant"),
    "vectorize": Rule(
        program(doubled),
        lambda graph: nodes(graph, ir.Map)[1].schedule is ir.Schedule.VECTOR,
        scanning,
        "holds a loop",
    ),
    "wcr_to_reduction": Rule(adding, "map1(reduce1)", one_axis, "nothing to change"),
}


def test_the_table_covers_the_registry():
    own = [x for x in keeping_result() if REGISTRY[x].function.__module__.startswith("dataflow.")]
    assert sorted(RULES) == sorted(own)


@pytest.mark.parametrize("name", RULES)
def test_applies(name):
    rule = RULES[name]
    before = rule.applies()
    after = before.apply(name, **rule.options)
    if isinstance(rule.shows, str):
        assert outline(after) == rule.shows != outline(before), after
    else:
        assert rule.shows(after), after
    for shape in SHAPES:
        reference = getattr(rule.applies, "reference", before.run)
        agree_with(after.run, reference, sample(shape), counting(*shape))


@pytest.mark.parametrize("name", RULES)
def test_refuses(name):
    rule = RULES[name]
    graph = rule.refuses()
    text = repr(graph)
    with pytest.raises(df.Refused, match=rule.because) as raised:
        graph.apply(name, **rule.options)
    assert raised.value.advice
    assert raised.value.source is None or raised.value.source.file == __file__
    assert repr(graph) == text


def test_time_tiles_are_legal_where_the_scheduler_finds_them_unprofitable():
    @built
    def columns_first(g, a, b):
        with g.loop(t=4):
            with g.map(i=(1, N - 1), j=M) as (i, j):
                g.write(b[i, j], a[i - 1, j] - a[i + 1, j])
            with g.map(j=M, i=(1, N - 1)) as (j, i):
                g.write(a[i, j], b[i - 1, j] - b[i + 1, j])

    graph = columns_first()
    with pytest.raises(df.Refused, match="boundary updates cost"):
        profitable_staging(graph.sdfg, graph.sdfg.body[0])
    agree_with(graph.apply("tile_time", rows=20).run, graph.run, sample((45, 3)), counting(45, 3))


@pytest.mark.parametrize("name, options", [("tile", {"sizes": (2, 2)}), ("interchange", {})])
def test_two_combiners_on_one_element_keep_their_order(name, options):
    @built
    def mixing(g, a, b):
        with g.map(i=N, j=M) as point:
            g.write(b[0, 0], a[point], "add")
            g.write(b[0, 0], a[point], "maximum")

    for graph in (mixing(), mixing().lower()):
        with pytest.raises(df.Refused):
            graph.apply(name, **options)


@pytest.mark.parametrize("layout", ["blocked", (1, 0)])
def test_an_argument_can_be_copied_into_another_layout(layout):
    graph = program(independent)().apply("local_storage", at="i", outside=True)
    result = graph.apply("change_layout", layout=layout)
    assert temporaries(4 if layout == "blocked" else 2)(result)
    agree_with(result.run, independent, sample((3, 18)), counting(3, 18))


def test_the_blocked_layout_is_fractal_nz_with_zeros_for_padding():
    a = counting(19, 35)
    graph = df.program(lambda a: (a * 1)[::-1].copy()).graph(a).lower()
    temporary = nodes(graph, ir.Allocate)[0]
    blocked = graph.apply("change_layout", at=temporary, layout="blocked")
    assert np.array_equal(blocked.run(a), a[::-1])
    *steps, last = blocked.sdfg.body
    shown = last.but(arrays=(blocked.sdfg.containers[temporary.container.name].whole,))
    stored = df.Graph(blocked.sdfg.with_body((*steps, shown))).run(a)
    padded = np.pad(a, ((0, 13), (0, 13)))
    assert np.array_equal(stored, padded.reshape(2, 16, 3, 16).transpose(2, 0, 1, 3))
    with pytest.raises(ValueError, match="layout must be"):
        graph.apply("change_layout", at=temporary, layout="zigzag")


@pytest.mark.parametrize(
    "function, nest",
    [(lambda a, b: (a * 2, a + b), "map2"), (lambda a, b: (a * b).sum(), "reduce2")],
)
def test_fusion_is_also_horizontal_and_into_reductions(function, nest):
    result = program(function)().apply("fuse_maps")
    assert outline(result) == nest
    agree_with(result.run, function, sample((3, 4)), counting(3, 4))

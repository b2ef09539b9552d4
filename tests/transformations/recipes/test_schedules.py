"""Each field of a recipe, and each rule on which recipe is used. NumPy says what is right."""

import json
from pathlib import Path

import numpy as np
import pytest

import dataflow as df
from dataflow.analysis.kernels import block_maps, kernels
from dataflow.ir import Map, Reduce, Schedule
from tests.support import agree_with, sample

SAMPLE = Path(__file__).with_name("sample.json")
FOUR_EACH = {key: json.loads(SAMPLE.read_text())[key] for key in ("schedule", "gpu")}
VECTOR, MATRIX, OTHER = sample(2048), sample((13, 22)), sample((13, 22), seed=1)
ANY_MATRIX = [{"map": ["*", "*"]}]
ROWS = [{"map": ["*"], "body": [{"reduce": ["*"]}]}]


def axpy(x, y):
    return 2 * x + y


def row_sums(a):
    return a.sum(axis=1)


def total(a):
    return a.sum()


def sweep(a):
    for i in range(1, a.shape[0]):
        for j in range(a.shape[1]):
            a[i, j] += a[i - 1, j]


def slant(a):
    for i in range(1, a.shape[0]):
        for j in range(a.shape[1] - 1):
            a[i, j] += a[i - 1, j + 1]


def apart(x):
    p, q = np.empty(x.shape[0]), np.empty(x.shape[0])
    for i in range(x.shape[0]):
        p[i] = x[i] + 1
    for i in range(x.shape[0]):
        q[i] = i * 2
    return p, q


def mirrored(x):
    y = np.empty(x.shape[0])
    for i in range(x.shape[0]):
        x[i] += 1
    for i in range(x.shape[0]):
        y[i] = x[x.shape[0] - 1 - i]
    return y


def two_ranks(a, x):
    return a + 1, x * 2


def optimized(function, args, target, recipe=None, **settings):
    """The graph, after checking it in the interpreter and on the target."""
    graph = df.program(function).graph(*args).optimize(target, recipe=recipe, **settings)
    graph.validate()
    agree_with(graph.run, function, *args)
    agree_with(graph.compile(target), function, *args)
    return graph


def automatic(function, args, target, **settings):
    return df.program(function).graph(*args).optimize(target, **settings)


def maps(graph, schedule=None):
    found = (node for node in graph.sdfg.walk() if isinstance(node, Map))
    return [node for node in found if schedule in (None, node.schedule)]


def extents(node):
    return [axis.size.constant for axis in node.axes]


def outermost(graph, target):
    return maps(graph, Schedule.THREADS if target == "cpu" else Schedule.GRID)


def saved(folder, **recipes):
    for name, recipe in recipes.items():
        (folder / f"{name}.json").write_text(json.dumps(recipe))
    return folder


def test_example_2048_runs_as_2_blocks_of_256_threads_with_4_elements_each(target):
    recipe = {"pattern": [{"map": [2048]}], **FOUR_EACH}
    graph = optimized(axpy, (VECTOR, VECTOR + 1), target, recipe)
    blocks = outermost(graph, target)[0]
    assert extents(blocks) == [2]
    if target == "cpu":
        (threads,) = blocks.body
        assert (extents(threads), extents(threads.body[0])) == ([256], [4])
    else:
        assert (blocks.threads, extents(block_maps(blocks)[0])) == (256, [256])
        assert "2 vector reads, 1 vector writes" in graph.report


def test_name_labels_the_report(target):
    graph = optimized(axpy, (MATRIX, OTHER), target, {"name": "columns", "schedule": ["j", "i"]})
    assert "Recipe 'columns' was used at test_schedules.py" in graph.report


def test_operator_is_the_exact_program_name(target, tmp_path):
    saved(tmp_path, a={"operator": "axp", "schedule": ["i"]}, b={"operator": "axpy", **FOUR_EACH})
    report = optimized(axpy, (VECTOR, VECTOR + 1), target, recipe_dir=tmp_path).report
    assert "'a' was not used. It is for 'axp', not 'axpy'." in report
    assert "'b' was used" in report


@pytest.mark.parametrize(
    "pattern, matches",
    [
        (ROWS, True),
        ([{"map": [13], "body": [{"reduce": [22]}]}], True),
        ([{"map": ["*"]}], False),
        ([{"map": ["*"], "body": [{"map": ["*"]}]}], False),
        ([{"map": ["*", "*"], "body": [{"reduce": ["*"]}]}], False),
        ([*ROWS, *ROWS], False),
    ],
)
def test_pattern_matches_structure_and_rank(target, pattern, matches):
    graph = optimized(row_sums, (MATRIX,), target, {"pattern": pattern, "schedule": ["i", "j"]})
    assert ("was used" in graph.report) == matches


def test_pattern_extents_are_exact_or_wildcards(target):
    def ramp(x):
        for i in range(64):
            x[i] += i

    for extent, matches in [(64, True), ("*", True), (65, False)]:
        recipe = {"pattern": [{"map": [extent]}], "schedule": ["i//8", "i%8"]}
        report = df.program(ramp).graph(VECTOR).optimize(target, recipe=recipe).report
        assert ("was used" in report) == matches


def test_pattern_extents_of_arguments_are_tested_at_each_call(target, tmp_path):
    other = {"pattern": [{"map": [100]}], "schedule": ["i//20", "i%20"]}
    other["gpu"] = {"blocks": ["i//20"]}
    saved(tmp_path, a={"pattern": [{"map": [2048]}], **FOUR_EACH}, b=other)
    graph = automatic(axpy, (VECTOR, VECTOR + 1), target, recipe_dir=tmp_path)
    assert [extents(node) for node in outermost(graph, target)] == [[2], [5], [None]]
    compiled = graph.compile(target)
    for size in (2048, 100, 2047, 0):
        agree_with(compiled, axpy, sample(size), sample(size, seed=1))


@pytest.mark.parametrize(
    "schedule, gpu, threads",
    [
        ("i//4 j//8 i%4 j%8", {"blocks": ["i//4", "j//8"], "threads": ["i%4", "j%8"]}, 32),
        ("i j//16 j%4 (j%16)//4", {"blocks": ["i", "j//16"], "threads": ["j%4"]}, 4),
        ("i//2 i%2 j//2 j%2", {"blocks": ["i//2"], "threads": ["j//2"], "swizzle": ["j%2"]}, 0),
        ("j//5 i j%5", {"blocks": ["i"], "threads": ["j%5"]}, 5),
        ("i%8 i//8 j", {"threads": ["i%8"]}, 8),
    ],
)
def test_gpu_gives_axes_to_blocks_threads_and_swizzle(target, schedule, gpu, threads):
    graph = optimized(axpy, (MATRIX, OTHER), target, {"schedule": schedule.split(), "gpu": gpu})
    assert f"as {', '.join(schedule.split())}." in graph.report
    if target != "cpu":
        (kernel,) = kernels(graph.sdfg)
        assert (len(kernel.axes), kernel.threads) == (len(gpu.get("blocks", "1")), threads)
        assert len(block_maps(kernel)[0].axes) == len(gpu["threads"])


def test_gpu_threads_may_share_a_reduction(target):
    graph = optimized(row_sums, (MATRIX,), target, {"gpu": {"blocks": ["i"], "threads": ["j%8"]}})
    assert "as i, j%8, j//8" in graph.report
    if target != "cpu":
        assert [(type(x), extents(x)) for x in maps(graph, Schedule.BLOCK)] == [(Reduce, [8])]


def test_gpu_blocks_may_share_a_reduction(target):
    recipe = {"gpu": {"blocks": ["i//256"], "threads": ["i%256"]}}
    assert "was used" in optimized(total, (sample(3000),), target, recipe).report


@pytest.mark.parametrize(
    "schedule, gpu, cause",
    [
        ("i j", {"blocks": ["j"], "threads": ["i"]}, "outside threads"),
        ("i//2 j i%2", {"blocks": ["i//2", "i%2"]}, "adjacent"),
        ("i j//2048 j%2048", {"threads": ["j%2048"]}, "2048 threads"),
        ("i j//8 j%8", {"swizzle": ["j%8"]}, "2 or 4"),
        ("j//4 j%4 i", {"swizzle": ["j%4"]}, "innermost"),
        ("i", {}, "axes, i, j"),
    ],
)
def test_gpu_mappings_that_cannot_be_are_refused(target, schedule, gpu, cause):
    recipe = {"schedule": schedule.split(), "gpu": gpu}
    report = automatic(axpy, (MATRIX, OTHER), target, recipe=recipe).report
    assert "was not used" in report and cause in report


def test_schedule_gives_the_complete_order_and_splits(target):
    recipe = {"schedule": ["j//8", "i", "j%8"], "gpu": {"blocks": ["j//8"]}}
    graph = optimized(axpy, (MATRIX, OTHER), target, recipe)
    rows, columns = graph.sdfg.arguments[0].shape
    sizes = {rows.symbol: 13, columns.symbol: 22}
    tiles, i, j = (axis for node in maps(graph) for axis in node.axes)
    assert (tiles.size.evaluate(sizes), i.size.evaluate(sizes)) == (3, 13)
    assert [j.size.evaluate(sizes | {tiles.name: k}) for k in range(3)] == [8, 8, 6]


def test_hard_schedule_is_checked_against_the_dependences(target):
    assert "was used" in optimized(sweep, (MATRIX,), target, {"schedule": ["j", "i"]}).report
    for recipe in [
        {"schedule": ["j", "i"]},
        {"schedule": ["i%2", "i//2", "j"]},
        {"schedule": ["i", "j"], "gpu": {"blocks": ["i"]}},
    ]:
        report = automatic(slant, (MATRIX,), target, recipe=recipe).report
        assert "was used" not in report and "iteration i=" in report


def test_hard_schedule_keeps_a_strict_sum_in_order(target):
    for recipe in [{"schedule": ["i%4", "i//4"]}, {"gpu": {"threads": ["i"]}}]:
        report = automatic(total, (VECTOR,), target, recipe=recipe, math="strict").report
        assert "was not used" in report and "must be kept" in report


@pytest.mark.parametrize(
    "soft, schedule",
    [
        ([{"axis": "k", "at": 0}], "k, i, j"),
        ([{"axis": "i", "at": -1}, {"axis": "j"}], "j, k, i"),
        ([{"axis": "i", "split": [2]}, {"axis": "j", "split": [4]}], "i//2, j//4, i%2, j%4, k"),
        ([{"axis": "k", "split": [8, 2]}], "i, j, k//8, (k%8)//2, k%2"),
    ],
)
def test_soft_axes_are_fixed_free_or_split_and_then_completed(target, soft, schedule):
    args = sample((5, 6, 11)), sample((5, 6, 11), seed=1)
    assert f"as {schedule}." in optimized(axpy, args, target, {"soft": soft}).report


def test_soft_free_axes_move_to_make_a_wish_valid(target):
    def layers(a):
        for t in range(1, a.shape[0]):
            for i in range(a.shape[1]):
                for j in range(a.shape[2] - 1):
                    a[t, i, j] += a[t - 1, i, j + 1]

    recipe = {"soft": [{"axis": "i", "at": 1}]}
    assert "as j, i, k." in optimized(layers, (sample((5, 6, 7)),), target, recipe).report
    recipe = {"soft": [{"axis": "j", "at": -1}, {"axis": "k", "split": [2]}]}
    assert (
        "as i, k//2, k%2, j."
        in automatic(layers, (MATRIX[:, None] * MATRIX,), target, recipe=recipe).report
    )


def test_soft_axes_are_tied_to_another_statements(target):
    args = (VECTOR,)
    assert len(outermost(automatic(apart, args, target), target)) == 2
    recipe = {"soft": [{"axis": "i", "split": [64]}, {"axis": "j", "tie": "i"}]}
    assert len(outermost(optimized(apart, args, target, recipe), target)) == 1


def test_soft_constraints_never_override_a_dependence(target):
    recipe = {"soft": [{"axis": "j", "tie": "i"}]}
    report = optimized(mirrored, (VECTOR,), target, recipe).report
    assert "was not used" in report and "cannot be fused" in report


def test_soft_constraints_that_cannot_be_met_fall_back_on_the_hard_schedule(target):
    recipe = {"soft": [{"axis": "j", "at": 0}], "schedule": ["i", "j//4", "j%4"]}
    report = optimized(slant, (MATRIX,), target, recipe).report
    assert (
        "as i, j//4, j%4. Its soft constraints were not met. The new order breaks a dependence"
        in report
    )
    assert "as j, i." in automatic(sweep, (MATRIX,), target, recipe=recipe).report


def by_hand(graph):
    graph = graph.simplify(skip="merge_branches").apply("loop_to_map", at="j")
    return graph.apply("move_loop_into_map").apply("tile", at="j", sizes=(8,))


def test_steps_replay_a_history(target, tmp_path):
    graph = by_hand(df.program(sweep).graph(MATRIX))
    assert graph.recipe(path=tmp_path / "r.json") == json.loads((tmp_path / "r.json").read_text())
    replayed = optimized(sweep, (MATRIX,), target, tmp_path / "r.json")
    assert "replayed 4 steps" in replayed.report
    assert df.program(sweep).graph(MATRIX).code(target, recipe=graph.recipe()) == graph.code(target)
    agree_with(df.program(sweep, target=target, recipe=tmp_path / "r.json"), sweep, MATRIX)


def test_steps_tell_places_of_one_name_apart(target):
    start = df.program(apart).graph(VECTOR)
    graph = (lowered := start.lower()).apply(lowered.matches("tile")[1], sizes=[8]).optimize(target)
    assert graph.recipe()["steps"][1]["at"] == ["i#2"]
    assert start.optimize(target, recipe=graph.recipe()).code(target) == graph.code(target)


def test_steps_are_each_proved_again(target):
    recipe = by_hand(df.program(sweep).graph(MATRIX)).recipe() | {"operator": "slant"}
    graph = optimized(slant, (MATRIX,), target, recipe)
    assert "Step 3, move_loop_into_map: The new order breaks a dependence" in graph.report
    assert repr(graph) == repr(automatic(slant, (MATRIX,), target))


def test_steps_that_no_file_can_hold_are_refused():
    graph = df.program(axpy).graph(VECTOR, VECTOR)
    with pytest.raises(df.Refused, match="the setting cc"):
        graph.optimize(cc="gcc").recipe()
    with pytest.raises(df.Refused, match="part of this history"):
        graph.optimize(recipe=SAMPLE).recipe()


def test_attrs_hold_for_this_kernel_only(target):
    recipe = {"pattern": ANY_MATRIX, "attrs": {"force_swizzle": True}, "disable": ["unroll"]}
    recipe["schedule"] = ["i", "j//4", "j%4"]
    graph = optimized(two_ranks, (MATRIX, VECTOR), target, recipe)
    assert "was used" in graph.report
    assert not df.config.force_swizzle


def test_disable_skips_later_passes_for_this_kernel_only():
    args = MATRIX, VECTOR
    assert len(maps(automatic(two_ranks, args, "cpu"), Schedule.VECTOR)) == 2
    recipe = {"pattern": ANY_MATRIX, "disable": ["assign_lanes"]}
    assert len(maps(optimized(two_ranks, args, "cpu", recipe), Schedule.VECTOR)) == 1


def test_disable_skips_tiling_on_a_gpu():
    def turned(a):
        return a.T.copy()

    args = (sample((35, 67)),)
    assert "__local" in automatic(turned, args, "opencl").code("opencl")
    graph = automatic(turned, args, "opencl", recipe={"disable": ["tile_in_shared"]})
    assert "__local" not in graph.code("opencl")
    agree_with(graph.run, turned, *args)


def test_disable_skips_passes_that_form_kernels(target):
    def both(x):
        return x + 1, x * 2

    assert len(outermost(automatic(both, (VECTOR,), target), target)) == 1
    graph = optimized(both, (VECTOR,), target, {"disable": ["fuse_maps"]})
    assert len(outermost(graph, target)) == 2


def test_order_is_the_callers_recipe_then_the_directory_by_name(target, tmp_path):
    valid, invalid = ({"operator": "slant", "schedule": list(axes)} for axes in ("ij", "ji"))
    saved(tmp_path, c=valid, a=invalid, b=valid)
    for recipe, outcomes in [
        (valid, ["'recipe' was used", "'a' was not", "'b' was not", "'c' was not"]),
        (invalid, ["'recipe' was not", "'a' was not", "'b' was used", "'c' was not"]),
    ]:
        lines = optimized(slant, (MATRIX,), target, recipe, recipe_dir=tmp_path).report.splitlines()
        lines = [line for line in lines if line.startswith("Recipe")]
        assert all(outcome in line for outcome, line in zip(outcomes, lines, strict=True))


def test_order_is_settled_for_each_kernel(target, tmp_path):
    saved(tmp_path, a={"pattern": ANY_MATRIX, "schedule": ["j", "i"]})
    saved(tmp_path, b={"pattern": [{"map": ["*"]}], **FOUR_EACH})
    report = optimized(two_ranks, (MATRIX, VECTOR), target, recipe_dir=tmp_path).report
    assert "'a' was used" in report and "'b' was used" in report


@pytest.mark.parametrize(
    "keys, in_directory, passed",
    [
        ({"pattern": ANY_MATRIX, "operator": "other"}, True, True),
        ({"pattern": ROWS, "operator": "axpy"}, True, True),
        ({"pattern": ROWS, "operator": "other"}, False, False),
        ({}, False, True),
    ],
)
def test_match_is_on_pattern_or_operator_and_with_neither_only_if_passed(
    target, tmp_path, keys, in_directory, passed
):
    recipe, args = keys | {"schedule": ["j", "i"]}, (MATRIX, OTHER)
    report = automatic(axpy, args, target, recipe_dir=saved(tmp_path, a=recipe)).report
    assert ("was used" in report) == in_directory
    assert ("was used" in optimized(axpy, args, target, recipe).report) == passed


def test_success_skips_automatic_scheduling(target):
    """Left to itself, the scheduler puts the unit stride innermost and splits no axis by 5."""
    recipe = {"schedule": ["j", "i//5", "i%5"], "gpu": {"blocks": ["j"]}}
    graph = optimized(axpy, (MATRIX, OTHER), target, recipe)
    assert [len(node.axes) for node in maps(graph)] == [1, 1, 1]
    assert maps(graph)[0].axes[0].stop == graph.sdfg.arguments[0].shape[1]


def test_failure_leaves_the_graph_unchanged_and_keeps_no_pass_option_or_flag(target):
    recipe = {
        "schedule": ["j", "i"],
        "attrs": {"force_swizzle": True},
        "disable": ["loop_to_map", "assign_lanes"],
        "gpu": {"flags": ["-cl-mad-enable", "-funroll-loops"]},
    }
    graph, plain = optimized(slant, (MATRIX,), target, recipe), automatic(slant, (MATRIX,), target)
    assert (repr(graph), graph.code(target)) == (repr(plain), plain.code(target))
    assert not any(getattr(node, "options", None) for node in graph.sdfg.walk())
    written = df.program(slant).graph(MATRIX)
    assert written.code(target, recipe=recipe) == written.code(target)


def test_report_names_the_recipe_used_and_why_others_were_not(target, tmp_path, capsys):
    saved(tmp_path, a={"pattern": ROWS}, b={"operator": "slant", "schedule": ["j", "i"]})
    saved(tmp_path, c={"operator": "slant", "schedule": ["i", "j"]})
    agree_with(
        df.program(slant, target=target, recipe_dir=tmp_path, debugprint=True), slant, MATRIX
    )
    printed = capsys.readouterr().err
    for report in (printed, automatic(slant, (MATRIX,), target, recipe_dir=tmp_path).report):
        assert "'a' was not used. Its pattern matches no kernel" in report
        assert "'b' was not used. At test_schedules.py" in report and "a dependence" in report
        assert "'c' was used" in report


def test_recipes_can_be_switched_off(target, tmp_path):
    args, folder = (VECTOR, VECTOR + 1), saved(tmp_path, a={"operator": "axpy", **FOUR_EACH})
    graph = optimized(axpy, args, target, SAMPLE, recipe_dir=folder, use_recipes=False)
    assert "Recipe" not in graph.report
    assert repr(graph) == repr(automatic(axpy, args, target))


@pytest.mark.parametrize("function", [row_sums, total, slant])
def test_template_can_be_exported_for_any_kernel(target, function):
    written = df.program(function).graph(MATRIX)
    graph, line = written.optimize(target), function.__code__.co_firstlineno + 1
    template = graph.recipe(at=line)
    assert template == written.recipe(at=line, target=target)
    again = optimized(function, (MATRIX,), target, template)
    assert "was used" in again.report and again.code(target) == graph.code(target)
    del template["soft"]
    assert " as i, j" in optimized(function, (MATRIX,), target, template).report


def test_template_holds_the_schedule_that_soft_constraints_led_to(target):
    written = df.program(axpy).graph(MATRIX, OTHER)
    graph = written.optimize(target, recipe={"soft": [{"axis": "j", "at": 0, "split": [4]}]})
    template = graph.recipe(at=maps(graph)[0])
    assert (template["pattern"], template["schedule"]) == (ANY_MATRIX, ["j//4", "j%4", "i"])
    assert written.optimize(target, recipe=template).code(target) == graph.code(target)
    with pytest.raises(df.Refused, match="no kernel at 'z'"):
        graph.recipe(at="z")


def test_compile_and_code_take_a_recipe_but_keep_a_history(target):
    written = df.program(axpy, recipe=SAMPLE).graph(VECTOR, VECTOR + 1)
    assert written.code(target) != written.code(target, use_recipes=False)
    assert written.lower().code(target) == written.code(target, use_recipes=False)
    assert written.lower().code(target, recipe=SAMPLE) == written.code(target)
    agree_with(written.compile(target), axpy, VECTOR, VECTOR + 1)

from dataflow.analysis import solver
from dataflow.analysis.bounds import Facts
from dataflow.ir import Axis, Index
from dataflow.ir.expr import equal, evaluate, less, negate


def test_running_out_of_budget_at_any_point_is_no_answer():
    facts, axis = Facts().defining("n").defining("m"), Axis.over("i", Index.of("n"))
    claim, context, answers = less(axis.index // 2, Index.of("m")), solver._isl()[1], []
    try:
        for budget in range(1, 20_000, 3):
            context.set_max_operations(budget)
            answers.append(solver.for_all(facts, ["i"], axis.condition, claim))
            if answers[-1] is not None:
                break
    finally:
        context.set_max_operations(solver._BUDGET)
    assert answers[0] is None
    for n, m in ((0, -3), (4, 2), (5, 2), (5, 3)):
        assert evaluate(answers[-1], {"n": n, "m": m}) == all(i // 2 < m for i in range(n))


def test_alternatives_are_not_multiplied_out():
    i, facts = Index.of("i"), Facts().defining("i", [0], [40])
    others = [Index.of(f"j{k}") for k in range(24)]
    unrelated = [negate(equal(i, j)) for j in others]
    gaps = [negate(equal(i, Index.of(k))) for k in range(41)]
    assert solver.System(facts, [*gaps, *unrelated]).is_empty()
    assert not solver.System(facts, [*gaps[1:], *unrelated]).is_empty()

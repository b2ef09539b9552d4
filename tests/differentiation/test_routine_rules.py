"""Every routine and every operator has a rule that matches central differences, or is refused."""

import numpy as np
import pytest
import scipy.linalg
import scipy.ndimage

import dataflow as df
from dataflow.elementary import complex_numbers
from dataflow.ir import nodes as n
from dataflow.ir.expr import BOOL, Expr, apply, constant, value_of
from dataflow.ir.operators import OPERATORS
from dataflow.ir.routines import ROUTINES
from dataflow.transformations.differentiation import operator_rules
from dataflow.transformations.differentiation.routine_rules import TANGENTS, TRANSPOSES
from tests.differentiation import routine_cases as table
from tests.differentiation.support import (
    STEP,
    assert_derivatives,
    assert_gradient,
    direction_for,
    slope,
)

# They compute no value: they exchange, publish or report those that others have computed.
BOOKKEEPING = {"halo", "write_back", "raise", "timer"}


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=[x.routine for x in cases])


def as_loss(case, passive=0):
    """Return a random projection of the results, and its arguments. Some operands are passive."""
    function, results = case.function, case.function(*case.args)
    is_single = not isinstance(results, tuple | list)

    def loss(active, others, weights):
        results, total = function(*others, *active), 0.0
        for result, weight in zip((results,) if is_single else results, weights):  # noqa: B905
            total = total + np.sum(np.real(result * weight))
        return total

    examples = tuple(map(np.asarray, (results,) if is_single else results))
    weights = direction_for(examples, np.random.default_rng(2))
    return loss, case.args[passive:], case.args[:passive], weights


def assert_calls(routine, loss, *args):
    nodes = df.program(loss).graph(*args).sdfg.walk()
    assert routine in {x.routine for x in nodes if isinstance(x, n.HostCall | n.Library)}


def test_every_routine_has_a_tested_rule_or_a_tested_refusal():
    derived, refused = ({x.routine for x in cases} for cases in (table.DERIVATIVES, table.REFUSALS))
    assert derived | refused == ROUTINES.keys() - BOOKKEEPING
    assert TRANSPOSES.keys() <= TANGENTS.keys() <= derived


@pytest.mark.sampled(one_in=7)
@each(table.DERIVATIVES)
def test_both_modes(case):
    assert_calls(case.routine, *as_loss(case))
    assert_derivatives(*as_loss(case))


@pytest.mark.sampled(one_in=9)
@each([x for x in table.DERIVATIVES if len(x.args) > 1])
def test_with_only_the_last_operand_active(case):
    assert_derivatives(*as_loss(case, passive=len(case.args) - 1))


@pytest.mark.sampled(one_in=4)
@each(table.REFUSALS)
def test_refusals(case):
    loss, *args = as_loss(case)
    assert_calls(case.routine, loss, *args)
    with pytest.raises(df.UnsupportedError, match=case.message):
        df.grad(loss).graph(*args)
    with pytest.raises(df.Refused, match=case.message):
        df.program(loss).graph(*args).apply("differentiate", mode="jvp")


def test_options_that_change_in_a_loop():
    def loss(x):
        for k in range(1, 3):
            x = scipy.ndimage.uniform_filter1d(x, k + 1, origin=1 - k)
            x = np.sin(scipy.ndimage.gaussian_filter1d(x, k / 3))
            x = scipy.linalg.solve_banded((k, 3 - k), table.BANDS, x)
        return x @ x

    assert_derivatives(loss, table.LINE[:5])


def posterior(a):
    factor = scipy.linalg.cho_factor(a, lower=True)
    return np.sum(scipy.linalg.cho_solve(factor, np.sin(a[0])) ** 2)


def fitted(a):
    return np.sum(np.linalg.lstsq(a[:, :2], a[:, 3], 1e-9)[0] ** 3)


def evolved(a):
    return np.sum(scipy.ndimage.gaussian_filter1d(scipy.linalg.expm(a / 4), 0.5) ** 2)


@pytest.mark.sampled(one_in=3)
@pytest.mark.parametrize("function", [posterior, fitted, evolved])
def test_second_derivatives(function):
    gradient, direction = df.grad(function).graph(table.A), table.B
    expected = slope(gradient.run, (table.A,), direction)
    _, forward = gradient.apply("differentiate", mode="jvp").run(table.A, tangents=direction)
    _, reverse = gradient.apply("differentiate", mode="vjp").run(table.A, direction)
    np.testing.assert_allclose([forward, reverse], [expected] * 2, rtol=1e-5, atol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("function", [posterior, fitted, evolved])
def test_compiled_gradients(function):
    assert_gradient(df.value_and_grad(function), function, table.A)


@pytest.mark.sampled(one_in=8)
@each(list({x.routine: x for x in reversed(table.DERIVATIVES) if x.routine in TRANSPOSES}.values()))
def test_single_precision(case):
    """A call to SciPy raises unless the rule has the dtype of its result exactly."""
    loss, active, *rest = as_loss(case)
    single = tuple(x.astype(np.complex64 if np.iscomplexobj(x) else np.float32) for x in active)
    found, expected = (df.grad(loss).graph(x, *rest).run(x, *rest) for x in (single, active))
    for low, high in zip(found, expected, strict=True):
        np.testing.assert_allclose(low, high, atol=1e-4 * np.abs(high).max())


# They take or give only integers and booleans. A value that passes through `bitcast` is refused.
EXACT = {"invert", "left_shift", "right_shift", "bitcast"}
EXACT |= {f"{kind}_{x}" for kind in ("bitwise", "logical") for x in ("and", "or", "xor", "not")}
INEXACT = [k for k, x in OPERATORS.items() if k not in EXACT and x.result(np.dtype(float)) != BOOL]
# The front end writes the other functions of a complex number in terms of its parts.
ON_COMPLEX = {*complex_numbers.ROUTINES, "add", "subtract", "negative", "real", "imag", "cast"}


def points(name):
    """Yield operands inside an operator's domain: positive, negative and complex ones."""
    record = OPERATORS[name]
    if name == "select":
        yield from ((True, 0.3, 0.7), (False, 0.3, 0.7))
        return
    candidates = (
        [] if name in ("real", "imag") else [(1.7, 0.6), (0.3, 0.8), (-0.4, 1.3), (0.7, -0.3)]
    )
    if name in ON_COMPLEX:
        candidates += [(0.4 + 0.7j, 0.9 - 0.2j), (-1.4 - 0.3j, 0.6 + 0.2j)]
    yield from (x[: record.arity] for x in candidates if np.isfinite(value_of(applied(name, x))))


def constants(name, point):
    return [constant(x, np.result_type(x)) for x in point[: OPERATORS[name].arity]]


def applied(name, point):
    return apply(name, *constants(name, point), dtype=np.dtype(complex) if name == "cast" else None)


def test_every_operator_has_a_rule_or_is_piecewise_constant():
    assert sorted(INEXACT) == sorted([*operator_rules.RULES, *operator_rules.PIECEWISE_CONSTANT])


@pytest.mark.sampled(one_in=1)
@pytest.mark.parametrize("name", INEXACT)
def test_an_operator_and_its_transpose(name):
    assert (found := list(points(name)))
    for point in found:
        args, result = constants(name, point), applied(name, point)
        cotangent = constant(0.3 - 0.8j if result.dtype.kind == "c" else 0.3, result.dtype)
        for place in (k for k, x in enumerate(args) if x.dtype != BOOL):
            direction = 0.6 + 0.5j if args[place].dtype.kind == "c" else 0.6
            ends = [
                value_of(
                    applied(
                        name, (*point[:place], point[place] + step * direction, *point[place + 1 :])
                    )
                )
                for step in (STEP, -STEP)
            ]
            expected = (ends[0] - ends[1]) / (2 * STEP)
            if place not in operator_rules.differentiable_operands(name, args):
                assert expected == 0
                continue
            rule = operator_rules.derivative(name, place, args, result)
            if isinstance(rule, Expr):
                tangent, back = value_of(rule) * direction, value_of(rule) * value_of(cotangent)
            else:
                tangent = value_of(rule.apply(constant(direction, args[place].dtype)))
                back = value_of(rule.transpose(cotangent))
            np.testing.assert_allclose(tangent, expected, rtol=1e-6, atol=1e-9)
            np.testing.assert_allclose(
                np.real(back * direction), np.real(value_of(cotangent) * tangent)
            )

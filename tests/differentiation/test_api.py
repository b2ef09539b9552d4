"""The public functions: their arguments, their results, how they nest, and what they refuse."""

import dataclasses
import functools
import pickle

import numpy as np
import pytest

import dataflow as df
from tests.differentiation.support import assert_derivatives, assert_gradient, values

X, Y = values(5), values(5, seed=1)


def wave(x, y):
    return np.sum(np.sin(x) * y)


def test_grad_and_value_and_grad():
    np.testing.assert_allclose(df.grad(wave)(X, y=Y), np.cos(X) * Y)
    value, (dx, dy) = df.value_and_grad(df.program(wave), argnums=(0, -1))(X, Y)
    np.testing.assert_allclose([value, *dx, *dy], [wave(X, Y), *(np.cos(X) * Y), *np.sin(X)])


def test_an_array_that_is_passed_twice_has_two_partial_derivatives():
    np.testing.assert_allclose(df.grad(wave, 1)(X, X), np.sin(X))


def test_auxiliary_data_follows_the_value_or_the_gradient():
    def loss(x):
        if x[0] < 0:
            return 0.0, None
        return x @ x, {"large": x[x > 0.8], "count": 3}

    gradient, aux = df.grad(loss, has_aux=True)(X)
    np.testing.assert_equal((gradient, aux), (2 * X, loss(X)[1]))
    (value, aux), gradient = df.value_and_grad(loss, has_aux=True)(-X)
    assert (value, aux) == (0.0, None) and not gradient.any()


@dataclasses.dataclass
class Model:
    weights: np.ndarray
    bias: float

    def loss(self, x):
        return np.tanh(self.weights @ x + self.bias)


def test_a_gradient_has_the_structure_and_the_types_of_its_argument():
    def loss(p):
        p["list"][0] *= 2
        p["list"][1] = p["list"][1] * p["z"].imag
        return p["model"].loss(p["list"][0]) + p["list"][1] + np.sum(p["narrow"] ** 2)

    narrow = np.asfortranarray(values(2, 3), np.float32)
    p = {
        "list": [X.copy(), 0.5],
        "z": 1 + 2j,
        "model": Model(Y / 9, 0.1),
        "narrow": narrow,
        "unused": Y,
    }
    gradient = df.grad(loss)(p)
    assert p["list"][1] == 0.5 and np.array_equal(p["list"][0], X)
    assert (gradient["z"], gradient["list"][1]) == (-0.5j, 2.0)
    assert type(gradient["model"]) is Model and type(gradient["model"].bias) is float
    np.testing.assert_array_equal(gradient["narrow"], 2 * narrow, strict=True)
    np.testing.assert_array_equal(gradient["unused"], np.zeros(5), strict=True)


def test_methods_and_partials_see_changes_to_what_they_hold():
    model = Model(Y / 9, 0.1)
    for _ in range(2):
        assert_gradient(df.value_and_grad(model.loss), model.loss, X)
        model.bias += 1
    gradient = df.grad(model.loss)
    before, model.bias = gradient(X), 0.0
    assert not np.allclose(gradient(X), before)
    np.testing.assert_allclose(df.grad(functools.partial(wave, Y))(X), np.sin(Y))
    assert df.grad(np.sin)(0.0) == 1.0


def test_jvp_converts_its_tangents():
    def outputs(x, scale):
        x *= scale
        return {"sines": np.sin(x), "length": len(x), "constant": np.ones(2)}

    value, tangent = df.jvp(outputs, (X, 2.0), ([1] * 5, 0))
    np.testing.assert_allclose(value["sines"], np.sin(2 * X))
    np.testing.assert_allclose(tangent["sines"], 2 * np.cos(2 * X))
    assert tangent["length"] is None and not tangent["constant"].any()
    with pytest.raises(ValueError, match=r"tangents\[0\] must have the shape \(5,\)"):
        df.jvp(outputs, (X, 2.0), (X[:2], 0))
    with pytest.raises(TypeError, match="must be a tuple"):
        df.jvp(outputs, (X, 2.0), (X,))


def test_a_pullback_keeps_its_residuals_and_does_not_run_the_function_again():
    def noisy(x, y):
        for _ in range(3):
            x = np.exp(x * y / 9) * np.random.random()
        return x[x > 0], 7

    x, y = X.copy(), np.asfortranarray(Y)
    np.random.seed(0)
    (result, _), pullback = df.vjp(noisy, x, y)
    np.random.seed(0)
    expected = df.grad(lambda x, y: noisy(x, y)[0] @ Y, (0, 1))(X, Y)
    x[:] = result[:] = np.nan
    for scale in (1, 2):
        np.testing.assert_allclose(pullback((scale * Y, None)), scale * np.array(expected))
    with pytest.raises(ValueError, match="shape"):
        pullback((Y[:2], None))


def test_a_cotangent_has_the_type_of_the_richest_result():
    def summed(x, count):
        return x, sum([x * k for k in range(int(count))])

    np.testing.assert_allclose(df.vjp(summed, X, 3.0)[1]((Y, Y))[0], 4 * Y)
    with pytest.raises(TypeError, match="same types on every path"):
        df.vjp(summed, X, 0.0)[1]((Y, None))


def test_a_result_may_be_a_constant_of_another_type():
    def squares(x):
        return sum(v * v for v in x[x > 0])

    for x in (X, -X):
        np.testing.assert_allclose(df.grad(squares)(x), 2 * x * (x > 0))
        np.testing.assert_allclose(df.vjp(squares, x)[1](3)[0], 6 * x * (x > 0))


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def relaxed(x):
    while np.sum(x) > 0.5:
        x = np.sin(x) * 0.7
    return x @ x


@pytest.mark.parametrize(("function", "x"), [(rosenbrock, np.ones(5)), (relaxed, X)])
def test_hessian_vector_products(function, x):
    gradient = df.grad(function)
    expected = (gradient(x + 1e-6 * Y) - gradient(x - 1e-6 * Y)) / 2e-6
    _, forward = df.jvp(gradient, (x,), (Y,))
    reverse = df.grad(lambda x, v: np.vdot(df.grad(function)(x), v))(x, Y)
    _, on_graph = gradient.graph(x).apply("differentiate", mode="vjp").run(x, Y)
    for product in (forward, reverse, on_graph):
        np.testing.assert_allclose(product, expected, rtol=1e-6, atol=1e-9)


def test_higher_derivatives_of_a_scalar():
    assert df.grad(df.grad(df.grad(lambda x: x**4 + np.sin(x))))(2.0) == pytest.approx(
        48 - np.cos(2)
    )


def test_an_inner_derivative_holds_constant_what_it_closes_over():
    def outer(x):
        return x * df.grad(lambda y: x + y)(x)

    assert df.grad(outer)(3.0) == 1.0


def test_a_training_loop_compiles_whole():
    def loss(p, x):
        return np.sum((p["w"] * x + p["b"] - 1) ** 2)

    step = df.value_and_grad(loss)

    def train(w, x):
        p = {"w": w, "b": 0.0}
        for _ in range(20):
            value, gradient = step(p, x[1:])
            p = {"w": p["w"] - 0.05 * gradient["w"], "b": p["b"] - 0.05 * gradient["b"]}
        return value, p["w"], p["b"]

    compiled = df.program(train, python_steps=False)(Y[1:], X)
    for ours, theirs in zip(compiled, train(Y[1:], X), strict=True):
        np.testing.assert_allclose(ours, theirs)


def test_a_derivative_is_an_ordinary_graph(tmp_path):
    def energy(a):
        return np.linalg.slogdet(a @ a.T + np.eye(len(a)))[1] + np.sort(a.ravel())[3]

    a = values(6, 6)
    graph = df.value_and_grad(energy).graph(a)
    assert [step.name for step in graph.history] == ["differentiate"]
    assert "differentiate" not in {match.name for match in graph.undo().matches()}
    assert graph.undo().matches("differentiate")
    graph.optimize().save(tmp_path / "gradient.json")
    loaded = df.load(tmp_path / "gradient.json")
    assert_gradient(loaded.compile(), energy, a)
    assert loaded.check(a) and graph.check(a)
    assert "svg" in str(graph._repr_mimebundle_())
    with pytest.raises(df.Refused, match="recipe cannot hold"):
        graph.recipe()


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_an_optimised_graph_can_be_differentiated(target):
    def smoothed(u, steps):
        for _ in range(steps):
            u[1:-1] = np.tanh(u[2:] + u[:-2])
        return u @ u

    graph = df.program(smoothed).graph(values(9), 3).optimize(target)
    assert_gradient(graph.apply("differentiate", mode="value_and_grad").run, smoothed, values(9), 3)


def test_a_derivative_pickles_and_ignores_disable():
    with df.config.override(disable=True):
        np.testing.assert_allclose(pickle.loads(pickle.dumps(df.grad(wave, 1)))(X, Y), np.sin(X))


def test_a_function_and_its_derivatives_have_cache_entries_of_their_own():
    for _ in range(2):
        assert df.program(wave)(X, Y) == pytest.approx(wave(X, Y))
        np.testing.assert_allclose(df.grad(wave)(X, Y), np.cos(X) * Y)
        np.testing.assert_allclose(df.grad(wave, 1)(X, Y), np.sin(X))


def test_a_callback_with_a_rule():
    def rule(x, power, label, cotangent):
        return cotangent * power * x ** (power - 1), np.sum(cotangent * x**power * np.log(x)), None

    @df.callback(returns=lambda x, power, label: np.empty_like(x), vjp=rule)
    def raised(x, power, label):
        return x**power

    total = df.callback(np.sum, returns=float, vjp=lambda x, cotangent: np.full_like(x, cotangent))

    def loss(x):
        for _ in range(2):
            x[:] = raised(x, 2 * x[0], "step") / 2
        return total(x) ** 2

    assert_gradient(df.value_and_grad(loss), loss, X)
    with pytest.raises(df.UnsupportedError, match="only the reverse mode"):
        df.jvp(loss, (X,), (Y,))


def test_a_rule_that_returns_the_wrong_shape_raises():
    total = df.callback(np.sum, returns=float, vjp=lambda x, cotangent: cotangent)
    with pytest.raises(TypeError, match=r"float64\[5\]"):
        df.grad(lambda x: total(x))(X)


@pytest.mark.parametrize("max_tape_bytes", [1, 2**20])
def test_logging_is_no_obstacle_and_runs_once(max_tape_bytes, capsys):
    seen = []
    log = df.callback(lambda x: seen.append(x.copy()))

    def logged(x):
        for step in range(4):
            x = np.sin(x)
            log(x)
            print(step, x[0])
        return x @ x

    gradient = df.grad(df.program(logged, max_tape_bytes=max_tape_bytes))(X)
    assert len(seen) == len(capsys.readouterr().out.splitlines()) == 4
    np.testing.assert_allclose(seen[1], np.sin(np.sin(X)))
    assert_gradient(lambda x: (logged(x), gradient), logged, X)


def test_a_callback_that_refills_a_global_raises():
    batch = np.full(len(X), 3.0)  # as the last call leaves it
    load = df.callback(lambda k: batch.fill(k))

    def fitted(x):
        total = 0.0
        for k in range(1, 4):
            load(k)
            total += batch @ x
        return total

    with pytest.raises(RuntimeError, match="changed an array"):
        df.grad(fitted)(X)


def test_a_callback_cannot_look_for_a_write_to_a_global():
    state = np.zeros(3)
    weight = df.callback(lambda: float(state.sum()), returns=float)

    def weighted(x):
        state[:] = 2.0
        return x.sum() * weight()

    with pytest.raises(df.UnsupportedError, match="changes to a global array"):
        df.grad(weighted)(X)


def test_a_callback_must_not_change_what_its_rule_is_given():
    def scale(x, step):
        step += 1
        return x * step[0]

    scaled = df.callback(
        scale, returns=lambda x, _: np.empty_like(x), vjp=lambda x, step, g: (g * step[0], None)
    )
    with pytest.raises(RuntimeError, match="changed an array"):
        df.grad(lambda x: scaled(x, np.zeros(1, np.int64)).sum())(X)


def test_a_callback_that_changes_an_array_on_the_path_raises():
    @df.callback
    def square_into(x, out):
        out[:] = x**2

    def hidden(x):
        out = np.zeros(len(x))
        square_into(x, out)
        return out.sum()

    with pytest.raises(RuntimeError, match="changed an array") as raised:
        df.grad(hidden)(X)
    assert "square_into(x, out)" in raised.value.__notes__[0]


OPAQUE = df.callback(np.sum, returns=float)


def through_a_callback(x):
    return OPAQUE(x) + x[0]


def through_a_draw(x):
    return np.random.normal(x[0])


def through_bits(x):
    return (x.view(np.int64) & -2).view(np.float64).sum()


def through_a_python_step(x):
    return float(str(x[0]))


def with_an_array_result(x):
    return x * 2


def with_a_complex_result(x):
    return x[0] * 1j


def with_no_result(x):
    x[0] = 1


@pytest.mark.parametrize(
    ("function", "cause", "line"),
    [
        (through_a_callback, "`sum` lies between", "OPAQUE(x)"),
        (through_a_draw, "`normal` lies between", "np.random.normal"),
        (through_bits, "another dtype", "x.view"),
        (through_a_python_step, "not known at compile time", "float(str"),
        (with_an_array_result, "real scalar, but this result is an array", "return x * 2"),
        (with_a_complex_result, "of dtype complex128", "return x[0] * 1j"),
        (with_no_result, "result is None", ""),
    ],
)
def test_refusals_name_the_line(function, cause, line):
    with pytest.raises(df.UnsupportedError, match=cause) as raised:
        df.grad(function)(X)
    assert line in raised.value.source.text and raised.value.advice


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        (3, "`x` is a number of dtype int64"),
        ((X, np.arange(2)), "holds an array"),
        ("a", "type str"),
    ],
)
def test_an_argument_without_a_derivative_is_refused(argument, cause):
    def constant(x):
        return 1.0

    with pytest.raises(df.UnsupportedError, match=cause) as raised:
        df.grad(constant)(argument)
    assert "def constant" in raised.value.source.text


def test_bad_options_are_refused():
    with pytest.raises(df.UnsupportedError, match="has 2 positional"):
        df.grad(wave, 2)(X, Y)
    with pytest.raises(df.UnsupportedError, match="is optional"):
        df.grad(lambda x, y=2.0: x * y, -1)(3.0)
    with pytest.raises(df.UnsupportedError, match="must return a pair"):
        df.grad(wave, has_aux=True)(X, Y)
    with pytest.raises(TypeError, match="argnums"):
        df.grad(wave, "x")
    with pytest.raises(ValueError, match="mode must be"):
        df.program(wave).graph(X, Y).apply("differentiate", mode="reverse")


def test_the_function_still_raises():
    def chosen(x, places):
        return x[places].sum()

    assert_derivatives(chosen, X, np.array([0, -1, 0]))
    with pytest.raises(IndexError):
        df.grad(chosen)(X, np.array([0, 10**12]))

"""Compares derivatives with central differences of the plain function."""

import copy

import numpy as np

import dataflow as df
from dataflow.ir.pytree import flattened, unflatten

STEP = 1e-6


def split(value):
    return flattened(
        value, lambda x: isinstance(x, float | complex | np.ndarray | np.inexact), True
    )


def direction_for(value, rng):
    """A random tangent, with the types and the structure of a value."""
    structure, leaves = split(value)

    def like(x):
        drawn = rng.normal(size=np.shape(x))
        drawn = drawn + 1j * rng.normal(size=np.shape(x)) if np.iscomplexobj(x) else drawn
        return np.array(drawn, x.dtype) if isinstance(x, np.ndarray) else type(x)(drawn)

    return unflatten(structure, list(map(like, leaves)))


def pairing(cotangent, tangent):
    pairs = zip(split(cotangent)[1], split(tangent)[1], strict=True)
    return sum(np.sum(np.real(np.multiply(g, t))) for g, t in pairs)


def slope(function, args, direction):
    """The derivative along a direction of the first argument, by central differences."""
    ends = []
    for step in (STEP, -STEP):
        first, *rest = copy.deepcopy(args)
        structure, leaves = split(first)
        moved = [x + step * d for x, d in zip(leaves, split(direction)[1], strict=True)]
        ends.append(function(unflatten(structure, moved), *rest))
    return (ends[0] - ends[1]) / (2 * STEP)


def assert_gradient(both, function, *args):
    """Check a function that gives the value and the gradient, and that it changes no argument."""
    before = copy.deepcopy(args)
    value, gradient = both(*args)
    np.testing.assert_equal(split(args)[1], split(before)[1])
    np.testing.assert_allclose(value, function(*copy.deepcopy(args)), rtol=1e-10, atol=1e-13)
    assert split(gradient)[0] == split(args[0])[0]
    rng = np.random.default_rng(0)
    for _ in range(2):
        direction = direction_for(args[0], rng)
        expected = slope(function, args, direction)
        size = np.sqrt(sum(np.sum(np.abs(x) ** 2) for x in split(gradient)[1]))
        assert abs(pairing(gradient, direction) - expected) <= 1e-6 * (abs(expected) + size) + 1e-9


def assert_derivatives(function, *args, compiled=False, **settings):
    """Check both modes in the interpreter and, if asked, the compiled gradient."""
    program = df.program(function, **settings)
    graph = df.value_and_grad(program).graph(*args)
    graph.validate(deep=True)
    assert_gradient(graph.run, function, *args)
    direction = direction_for(args[0], np.random.default_rng(1))
    forward = program.graph(*args).apply("differentiate", mode="jvp")
    _, tangent = forward.run(*args, tangents=direction)
    expected = pairing(graph.run(*args)[1], direction)
    np.testing.assert_allclose(tangent or 0, expected, rtol=1e-9, atol=1e-12)
    if compiled:
        assert_gradient(df.value_and_grad(program), function, *args)
    return graph


def values(*shape, seed=0):
    return np.random.default_rng(seed).uniform(0.3, 1.3, shape)

"""Random built graphs, with what no NumPy program makes: device maps, custom WCR, bare edges."""

import numpy as np

import dataflow as df

N, M = df.symbol("N"), df.symbol("M")


def arguments(rng):
    n, m = rng.choice([1, 2, 3, 4]), rng.choice([0, 1, 3, 5])
    numbers = np.random.default_rng(rng.getrandbits(32))
    a, b, x = (numbers.integers(-4, 5, shape) for shape in ((n, m), (n, m), n))
    return a, b, x, numbers.integers(0, n, n)


def build(seeds):
    """One part for each seed, so that a failing graph can be shrunk by leaving seeds out."""
    builder = df.Builder("built")
    a, b = (builder.argument(name, df.int64[N, M]) for name in "ab")
    x, picks = (builder.argument(name, df.int64[N]) for name in ("x", "picks"))
    matrices = [a, b]
    for rng in seeds:
        part = rng.choice([_view, _view, _edge, _elementwise, _combining, _combining, _persistent])
        part(builder, rng, matrices, x, picks)
    builder.returns(matrices[-1], x)
    return builder.graph()


def _view(builder, rng, matrices, x, picks):
    base = rng.choice(matrices)
    chain = rng.choice(
        [
            lambda: base[::-1],
            lambda: base[:, ::-1],
            lambda: builder.view("turned", base.T).T,
            lambda: builder.view("flat", base.reshape(N * M))[::-1].reshape(N, M),
            lambda: builder.view("other", base.reshape(M, N)).T,
        ]
    )
    view = builder.view("view", chain())
    builder.copy(copy := builder.temporary("copy", df.int64[N, M]), view)
    matrices[:0] = [view]
    matrices.append(copy)


def _edge(builder, rng, matrices, x, picks):
    first, second = rng.choice(matrices), rng.choice(matrices)
    rng.choice(
        [
            lambda: builder.copy(first, second),
            lambda: builder.copy(first[1:], second[: N - 1]),
            lambda: builder.copy(first[0], second[N - 1 : N]),
            lambda: builder.fill(first[N - 1], rng.choice([0, -1, 7, x[0]])),
        ]
    )()


def _elementwise(builder, rng, matrices, x, picks):
    first, second = rng.choice(matrices), rng.choice(matrices)
    result = builder.temporary("result", df.int64[N, M])
    with builder.nested(), builder.map(i=N) as i:
        schedule = rng.choice(["unscheduled", "dynamic_block"])
        with builder.map(schedule, j=M) as j:
            builder.write(result[i, j], first[i, j] * x[i] - second[N - 1 - i, j])
    matrices.append(result)


def _combining(builder, rng, matrices, x, picks):
    wcr = rng.choice(["add", "add", "maximum", "bitwise_xor", lambda old, new: 3 * old + new])
    source, schedule = rng.choice(matrices), rng.choice(["unscheduled", "dynamic_block"])
    with builder.map(schedule, i=N, j=M) as (i, j):
        place = rng.choice(
            [lambda: i, lambda: 0, lambda: (i + j) % N, lambda: builder.let("p", picks[i])]
        )()
        with builder.branch(rng.choice([True, source[i, j] > 0, i != j])):
            builder.write(x[place], source[i, j], wcr)


def _persistent(builder, rng, matrices, x, picks):
    old = builder.temporary("old", df.int64[N])
    with builder.map("persistent", kernel=1), builder.loop(step=rng.randrange(3)):
        with builder.map(i=N) as i:
            builder.write(old[i], x[i] + 1)
        builder.barrier()
        with builder.map(i=N) as i:
            builder.write(x[i], old[N - 1 - i] - old[i] * 2)
        builder.barrier()

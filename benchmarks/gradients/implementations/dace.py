"""DaCe: `add_backward_pass`, with and without `auto_optimize`, for the first call's sizes.

It needs no package beyond DaCe. With `onnx` installed, it cannot be imported without `torch`.

The sources avoid what `add_backward_pass` rejects: an array twice in one operation (`x * x`),
`where`, and most arithmetic inside a map. Those that it cannot do stay, to show the reason.
"""

import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any

import dace
import numpy as np
from dace import float64
from dace.autodiff import BackwardContext, BackwardImplementation, BackwardResult, add_backward_pass
from dace.libraries.blas import Gemm, MatMul
from dace.registry import autoregister_params
from dace.transformation.auto.auto_optimize import auto_optimize, set_fast_implementations

from benchmarks.gradients.objectives import leaves
from benchmarks.implementations import Variant, sources
from benchmarks.kernels import Arguments, Kernel

Constant = dace.compiletime
N, M, K = (dace.symbol(name) for name in "NMK")
V_CYCLE: Any = None  # `specialized` replaces it, and the sizes

# Sums may be reordered, and so vectorised, as in the benchmark of kernels.
dace.Config.append("compiler", "cpu", "args", value=" -fassociative-math")

# `auto_optimize` fails on some gradients, threads accumulate them by atomic updates, and some are
# wrong when gcc 12 compiles them with DaCe's default of -O3. So each also runs without these.
MODES = (
    "plain serial -O2",  # if all fail, the table gives this one's reason
    "plain serial",
    "plain parallel",
    "optimised serial -O2",
    "optimised serial",
    "optimised parallel",
)


def survey(vel: np.ndarray, observed: np.ndarray, receivers: np.ndarray) -> list[np.ndarray]:
    """The sponge and the place of the shot on the interior of the grid, and the shot's pulse."""
    n, m = vel.shape
    i, j = np.mgrid[1 : n - 1, 1 : m - 1]
    depth = sum(np.maximum(x, 0) ** 2 for x in (i + 5 - n, 4 - j, j + 5 - m))
    a = (0.15 * (np.arange(len(observed)) - 20)) ** 2
    return [np.exp(-0.01 * depth), 1.0 * ((i == 3) & (j == m // 2)), (1.0 - 2.0 * a) * np.exp(-a)]


# DaCe fails to differentiate most code that builds masks, so these are further arguments, untimed.
CONSTANTS = {
    "seismic_misfit": survey,
    "mlp_classifier": lambda params, x, labels: [np.eye(3)[labels]],
    "causal_attention": lambda params, x, *_: [-1e300 * (1.0 - np.tri(x.shape[1]))],
    "lennard_jones_box": lambda pos, *_: [np.eye(len(pos))],
    "spring_network_relax": lambda pos, edges, rest, pinned, steps: [
        0.04 * np.isin(np.indices(pos.shape)[0], pinned, invert=True)
    ],
}


def variants(kernel: Kernel) -> list[Variant]:
    def prepare(arguments: Arguments) -> Arguments:
        build = CONSTANTS.get(kernel.name)
        return (*arguments, *build(*arguments)) if build else arguments

    return [
        Variant(f"{name}, {mode}", jit(source, mode), prepare)
        for name, source in sources(globals(), kernel).items()
        for mode in MODES
    ]


def jit(source: Callable[..., Any], mode: str) -> Callable[..., Any]:
    """A source takes the leaves of the arguments, and a scalar to differentiate as an array."""
    names = list(inspect.signature(source).parameters)
    compiled = None

    def call(first: Any, *rest: Any) -> Any:
        nonlocal compiled
        point = [np.atleast_1d(leaf) for leaf in leaves(first)]
        named = dict(zip(names, [*point, *rest], strict=True))
        if compiled is None:
            sdfg = specialized(source, named).to_sdfg(**named)
            add_backward_pass(sdfg, outputs=["__return"], inputs=names[: len(point)])
            build_type = "RelWithDebInfo" if "-O2" in mode else "Release"
            with dace.config.set_temporary("compiler", "build_type", value=build_type):
                compiled = optimized(sdfg, mode).compile()
        arrays = {name: x for name, x in named.items() if isinstance(x, np.ndarray)}
        gradients = {f"gradient_{name}": np.zeros_like(named[name]) for name in names[: len(point)]}
        value = compiled(**arrays, **gradients, gradient___return=np.ones(1))
        shapes = map(np.shape, leaves(first))
        return value[0], tuple(map(np.reshape, gradients.values(), shapes))

    return call


def specialized(source: Callable[..., Any], named: dict[str, Any]) -> Any:
    """Make the program with numbers for N, M and K, so that every pass knows the sizes."""
    constants, sizes = {}, {}
    for name, annotation in source.__annotations__.items():
        if annotation is Constant:
            constants[name] = Constant
        else:
            sizes.update(zip(map(str, annotation.shape), named[name].shape, strict=True))
    if source is multigrid_membrane:
        sizes["V_CYCLE"] = v_cycle(sizes["N"], 1.0 / (sizes["N"] - 1))
    function = FunctionType(source.__code__, source.__globals__ | sizes)
    function.__annotations__ = constants
    return dace.program(function)


def optimized(sdfg: dace.SDFG, mode: str) -> dace.SDFG:
    if "plain" in mode:
        set_fast_implementations(sdfg, dace.DeviceType.CPU)
    else:
        auto_optimize(sdfg, dace.DeviceType.CPU)
    sdfg.expand_library_nodes()
    for node, state in sdfg.all_nodes_recursive():
        if isinstance(node, dace.nodes.MapEntry) and "serial" in mode:
            node.schedule = dace.ScheduleType.Sequential
        # `auto_optimize` keeps arrays between calls, but gradients are zeroed only when allocated.
        if isinstance(node, dace.nodes.AccessNode) and node.setzero:
            array = node.desc(state.sdfg)
            if array.lifetime == dace.AllocationLifetime.Persistent:
                array.lifetime = dace.AllocationLifetime.SDFG
    if "serial" in mode:
        for edge, _ in sdfg.all_edges_recursive():
            if isinstance(edge.data, dace.Memlet) and edge.data.wcr:
                edge.data.wcr_nonatomic = True
    return sdfg


@autoregister_params(node_type=MatMul, name="blas")
class ProductRule(BackwardImplementation):
    """Keeps the adjoints of a matrix product in BLAS, as DaCe's rule for ONNX's products does.

    Without it, DaCe expands `@` into three loops and differentiates those.
    """

    @staticmethod
    def backward_can_be_applied(node: Any, state: dace.SDFGState, sdfg: dace.SDFG) -> bool:
        return all(len(edge.data.subset) == 2 for edge in state.all_edges(node))

    @staticmethod
    def backward(
        forward_node: Any,
        context: BackwardContext,
        given_gradients: list[str],
        required_gradients: list[str],
    ) -> tuple[dace.nodes.Node, BackwardResult]:
        sdfg = dace.SDFG("product_backward")
        state = sdfg.add_state()
        edges = context.forward_state.all_edges(forward_node)
        arrays = {
            edge.dst_conn or edge.src_conn: context.forward_sdfg.arrays[edge.data.data]
            for edge in edges
        }

        outputs = {name: f"{name}_grad" for name in required_gradients}
        factors = {"_a": ("_c_grad", "_b"), "_b": ("_a", "_c_grad")}
        inputs = {factor for name in outputs for factor in factors[name]}
        for name in [*inputs, *outputs.values()]:
            like = arrays[name.removesuffix("_grad")]
            sdfg.add_array(name, like.shape, like.dtype, strides=like.strides)
        for name, target in outputs.items():
            gemm = Gemm("adjoint", transA=name == "_b", transB=name == "_a", beta=1, cin=False)
            for connector, factor in zip(("_a", "_b"), factors[name], strict=True):
                memlet = sdfg.make_array_memlet(factor)
                state.add_edge(state.add_read(factor), None, gemm, connector, memlet)
            memlet = sdfg.make_array_memlet(target)
            state.add_edge(gemm, "_c", state.add_write(target), None, memlet)
        node = context.backward_state.add_nested_sdfg(sdfg, inputs, set(outputs.values()))
        return node, BackwardResult(outputs, {"_c": "_c_grad"})


# Neural networks


def mlp_classifier(w0, b0, w1, b1, w2, b2, x: float64[N, M], labels, chosen):
    h0 = np.maximum(x @ w0 + b0, 0.0)
    h1 = np.tanh(h0 @ w1 + b1)
    logits = h1 @ w2 + b2
    peak = np.max(logits, axis=1)
    shifted = logits - peak[:, None]
    total = np.sum(np.exp(shifted), axis=1)
    penalty = np.sum(w0**2) + np.sum(w1**2) + np.sum(w2**2)
    return (np.sum(np.log(total)) - np.sum(chosen * shifted)) / N + 1e-3 * penalty


def causal_attention(w_out, w_qkv, scale, x: float64[N, M, K], target, heads: Constant, mask):
    mean = np.sum(x, axis=2) / K
    centred = x - mean[:, :, None]
    variance = np.sum(centred**2, axis=2) / K
    standard = centred / np.sqrt(variance[:, :, None] + 1e-5) * scale
    normed = np.empty((N * M, K), np.float64)
    for s, i, c in dace.map[0:N, 0:M, 0:K]:
        normed[s * M + i, c] = standard[s, i, c]
    qkv = normed @ w_qkv
    q = np.empty((N * heads, M, K // heads), np.float64)
    k = np.empty((N * heads, K // heads, M), np.float64)
    v = np.empty((N * heads, M, K // heads), np.float64)
    for s, h, i, c in dace.map[0:N, 0:heads, 0:M, 0 : K // heads]:
        q[s * heads + h, i, c] = qkv[s * M + i, h * (K // heads) + c]
    for s, h, i, c in dace.map[0:N, 0:heads, 0:M, 0 : K // heads]:
        k[s * heads + h, c, i] = qkv[s * M + i, K + h * (K // heads) + c]
    for s, h, i, c in dace.map[0:N, 0:heads, 0:M, 0 : K // heads]:
        v[s * heads + h, i, c] = qkv[s * M + i, 2 * K + h * (K // heads) + c]
    scores = (q @ k) * (K / heads) ** -0.5 + mask
    peak = np.max(scores, axis=2)
    weights = np.exp(scores - peak[:, :, None])
    total = np.sum(weights, axis=2)
    by_head = (weights @ v) / total[:, :, None]
    mixed = np.empty((N * M, K), np.float64)
    for s, h, i, c in dace.map[0:N, 0:heads, 0:M, 0 : K // heads]:
        mixed[s * M + i, h * (K // heads) + c] = by_head[s * heads + h, i, c]
    projected = mixed @ w_out
    update = np.empty((N, M, K), np.float64)
    for s, i, c in dace.map[0:N, 0:M, 0:K]:
        update[s, i, c] = projected[s * M + i, c]
    y = x + update
    gap = 0.5 * y * (1.0 + np.tanh(0.7978845608028654 * (y + 0.044715 * y**3))) - target
    return np.sum(gap**2) / (N * M * K)


# Dense algebra, transforms and sorting


def factor_model_evidence(loadings: float64[N, M], noise, data):
    """DaCe leaves `eigh` to Python, and cannot differentiate that."""
    cov = loadings @ loadings.T + np.eye(N) * noise
    values, vectors = np.linalg.eigh(cov)
    white = data @ vectors
    nll = 0.5 * (np.sum(np.log(values)) + np.sum(white**2 / values) / data.shape[0])
    posterior = np.linalg.inv(np.eye(M) + (loadings.T / noise) @ loadings)
    explained = np.mean(white[:, N - 1] ** 2)
    condition = np.log(values[N - 1] / values[0])
    size = np.sqrt(np.sum(loadings**2))
    return nll + np.sum(posterior * np.eye(M)) - 0.2 * explained + 0.1 * condition + 0.05 * size


def bratu_ignition(rate, fuel: float64[N]):
    green = np.empty((N, N), np.float64)
    for i, j in dace.map[0:N, 0:N]:
        green[i, j] = (min(i, j) + 1 - (i + 1) * (j + 1) / (N + 1.0)) / (N + 1.0) ** 2
    theta = np.zeros((N,))
    source = np.zeros((N,))
    change = 1.0
    count = 0
    while change >= 1e-13 and count < 500:
        source[:] = rate[0] * fuel * np.exp(theta)
        updated = green @ source
        change = np.max(np.abs(updated - theta))
        theta[:] = updated
        count += 1
    return np.sum(source) / (N + 1) + np.log(1.0 + rate[0]) * theta[N // 2]


def phase_retrieval(phase: float64[N, N], aperture, measured, distances):
    """DaCe has only FFTs of vectors, and leaves `fft2` to Python."""
    f2 = np.empty((N, N), np.float64)
    for i, j in dace.map[0:N, 0:N]:
        f2[i, j] = (min(i, N - i) ** 2 + min(j, N - j) ** 2) / (1.0 * N**2)
    spectrum = np.fft.fft2(aperture * np.exp(1j * phase))
    losses = np.zeros_like(distances)
    for k in range(distances.shape[0]):
        moved = spectrum * np.exp(-1j * np.pi * distances[k] * f2)
        gap = np.abs(np.fft.ifft2(moved)) - measured[k]
        losses[k] = np.sum(gap**2) / (N**2)
    rows = np.abs(np.fft.fft(phase + 0j, axis=1)[:, 2 : N // 2 + 1])
    return np.sum(losses) - 0.1 * np.abs(spectrum[0, 0]) ** 2 / N**4 + 0.01 * np.mean(rows**2) / N


def robust_quantile_match(readings: float64[N, M], reference):
    """DaCe leaves `sort` and `median` to Python."""
    ordered = np.sort(readings, axis=1)
    centre = 0.5 * (ordered[:, (M - 1) // 2] + ordered[:, M // 2])
    centred = ordered - centre[:, None]
    deviations = np.sort(np.abs(centred), axis=1)
    spread = 0.5 * (deviations[:, (M - 1) // 2] + deviations[:, M // 2])
    gap = centred / (1.4826 * spread[:, None] + 0.1) - reference
    ranked = np.sort(np.mean(readings, axis=1)) * np.linspace(0.0, 1.0, N)
    spreads = np.sort(spread)
    middle = 0.5 * (spreads[(N - 1) // 2] + spreads[N // 2])
    return np.mean(gap[:, M // 8 : M - M // 8] ** 2) + 0.1 * np.sum(ranked) + 0.1 * middle


# Particles


def lennard_jones_box(pos: float64[N, 3], charge, box: Constant, cutoff: Constant, own):
    # `round` and `where` have no rule. No gap reaches 1.5 boxes, and `pair` is 0 at the cutoff.
    mirrored = -pos
    d = pos[:, None, :] + mirrored[None, :, :]
    gap = np.maximum(d, -d)
    r2 = np.sum(np.minimum(gap, box - gap) ** 2, axis=2) + own
    s6 = 1.0 / np.minimum(r2, cutoff**2) ** 3
    r = np.sqrt(r2)
    pair = 4.0 * (s6**2 - s6 - cutoff**-12.0 + cutoff**-6.0)
    coulomb = charge[:, None] * (np.exp(-r) / r) * charge
    return 0.5 * np.sum((1.0 - own) * (pair + coulomb))


def spring_network_relax(
    pos: float64[N, 3], edges, rest: float64[M], pinned, steps: Constant, mobility
):
    x = np.copy(pos)
    d = np.empty((M, 3), np.float64)
    for _step in range(steps):
        for e in range(M):
            d[e] = x[edges[e, 1]] - x[edges[e, 0]]
        strain = 1.0 - rest / np.sqrt(np.sum(d**2, axis=1))
        pull = strain[:, None] * d
        force = np.zeros((N, 3))
        for e in range(M):
            force[edges[e, 0]] += pull[e]
            force[edges[e, 1]] -= pull[e]
        x[:] = x + mobility * force
    last = np.empty((M, 3), np.float64)
    for e in range(M):
        last[e] = x[edges[e, 1]] - x[edges[e, 0]]
    stretch = np.sqrt(np.sum(last**2, axis=1)) - rest
    return 0.5 * np.sum(stretch**2)


# Stencils


def heat_plate_cooling(kappa, temp, target, steps: Constant):
    kx = 0.5 * (kappa[1:, 1:-1] + kappa[:-1, 1:-1])
    ky = 0.5 * (kappa[1:-1, 1:] + kappa[1:-1, :-1])
    for _step in range(steps):
        fx = kx * (temp[1:, 1:-1] - temp[:-1, 1:-1])
        fy = ky * (temp[1:-1, 1:] - temp[1:-1, :-1])
        inner = temp[1:-1, 1:-1] + 0.1 * (fx[1:] - fx[:-1] + fy[:, 1:] - fy[:, :-1])
        temp[1:-1, 1:-1] = inner * (1.0 - 0.002 * inner**3)
        temp[0, 1:-1] = inner[0] * (1.0 - 0.002 * inner[0] ** 3)
        temp[:, -1] = 0.2
    temp[0, 0] = temp[1, 0]
    gap = temp - target
    return np.sum(gap**2) / (temp.shape[0] * temp.shape[1])


def seismic_misfit(vel: float64[N, M], observed, receivers, sponge, shot, pulse):
    """The receivers are at every third column, as in the inputs. Each step has its own grid."""
    c2 = 0.04 * vel[1:-1, 1:-1] ** 2
    u = np.zeros((observed.shape[0] + 2, N, M))
    for t in range(observed.shape[0]):
        around = u[t + 1, 2:, 1:-1] + u[t + 1, :-2, 1:-1] + u[t + 1, 1:-1, 2:] + u[t + 1, 1:-1, :-2]
        free = 2.0 * u[t + 1, 1:-1, 1:-1] - sponge * u[t, 1:-1, 1:-1] + pulse[t] * shot
        u[t + 2, 1:-1, 1:-1] = (free + c2 * (around - 4.0 * u[t + 1, 1:-1, 1:-1])) * sponge
    gap = u[2:, 2, 2 : M - 2 : 3] - observed
    return 0.5 * np.sum(gap**2)


def multigrid_membrane(load: float64[N, N], target, cycles: Constant):
    u = np.zeros((N, N))
    for _cycle in range(cycles):
        V_CYCLE(u, load)
    return np.sum((u[1:-1, 1:-1] - target[1:-1, 1:-1]) ** 2) / (N - 2) ** 2


def v_cycle(n, h):
    """DaCe has no recursion, so each level is a program of its own."""
    m = n // 2 + 1

    @dace.program
    def solve(u: float64[3, 3], f: float64[3, 3]):
        u[1, 1] = 0.25 * h * h * f[1, 1]

    if n == 3:
        return solve
    coarser = v_cycle(m, 2.0 * h)

    @dace.program
    def residual(u: float64[n, n], f: float64[n, n]):
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        return f[1:-1, 1:-1] + (around - 4.0 * u[1:-1, 1:-1]) / (h * h)

    @dace.program
    def cycle(u: float64[n, n], f: float64[n, n]):
        for _sweep in range(2):
            u[1:-1, 1:-1] = u[1:-1, 1:-1] + 0.2 * h * h * residual(u, f)
        r = residual(u, f)
        coarse = np.zeros((m, m))
        around = r[:-2:2, 1:-1:2] + r[2::2, 1:-1:2] + r[1:-1:2, :-2:2] + r[1:-1:2, 2::2]
        coarse[1:-1, 1:-1] = 0.5 * r[1:-1:2, 1:-1:2] + 0.125 * around
        c = np.zeros((m, m))
        coarser(c, coarse)
        e = np.zeros((n, n))
        e[::2, ::2] = 1.0 * c
        e[1::2, ::2] = 0.5 * (c[:-1] + c[1:])
        e[::2, 1::2] = 0.5 * (c[:, :-1] + c[:, 1:])
        e[1::2, 1::2] = 0.25 * (c[:-1, :-1] + c[1:, :-1] + c[:-1, 1:] + c[1:, 1:])
        u[:] = u + e
        u[1:-1, 1:-1] = u[1:-1, 1:-1] + 0.2 * h * h * residual(u, f)

    return cycle


def tiled_deblur(image: float64[N, M], psf, coarse, weight: Constant):
    tall = np.empty((N + 2, M), np.float64)
    for i, j in dace.map[0 : N + 2, 0:M]:
        tall[i, j] = image[N - 1 - abs(N - 1 - abs(i - 1)), j]
    padded = np.empty((N + 2, M + 2), np.float64)
    for i, j in dace.map[0 : N + 2, 0 : M + 2]:
        padded[i, j] = tall[i, M - 1 - abs(M - 1 - abs(j - 1))]
    blurred = np.zeros((N, M))
    for a in range(3):
        for b in range(3):
            blurred[:] = blurred + psf[a, b] * padded[a : a + N, b : b + M]
    pooled = 0.25 * (
        blurred[::2, ::2] + blurred[1::2, ::2] + blurred[::2, 1::2] + blurred[1::2, 1::2]
    )
    below = np.empty((N, M), np.float64)
    for i, j in dace.map[0:N, 0:M]:
        below[i, j] = image[(i + 1) % N, j]
    left = np.empty((N, M), np.float64)
    for i, j in dace.map[0:N, 0:M]:
        left[i, j] = image[i, (j + M - 1) % M]
    dx, dy = below - image, left - image
    gap = pooled - coarse
    jumps = np.sum((pooled[:, 1:] - pooled[:, :-1]) ** 2) + np.sum(pooled[:, -1] ** 2)
    variation = np.sum(np.sqrt(dx**2 + dy**2 + 0.01))
    return np.sum(gap**2) + 0.01 * jumps + weight * variation


def river_cascade_views(load: float64[N, M], weights, steps: Constant):
    banks = np.empty((M,), np.float64)
    for j in dace.map[0:M]:
        banks[j] = 0.1 * (1 - j % 2)
    x = np.copy(load)
    down = np.zeros((N, M + 1))
    exposure = np.zeros((steps, M // 2))
    for t in range(steps):
        down[1:, :-1] = 0.48 * (x[1:] + x[:-1])
        down[0, :-1] = 0.48 * x[0] + 0.2 * np.tanh(0.48 * (x[-1] + x[-2]))
        mixed = down[:, :-1] + 0.1 * down[:, 1:]
        damped = mixed / (1.0 + banks * mixed)
        x[1:, 1:] = damped[1:, :-1]
        x[1:, 0] = damped[:-1, -1]
        for j in dace.map[0 : M - 1]:
            x[0, j] = damped[0, M - 2 - j]
        x[0, M - 1] = damped[0, 0]
        for j in dace.map[0 : M // 2]:
            exposure[t, j] = x[N - 1, 2 * j]
    return np.sum(weights * exposure**2) + np.sum(x**2)


# Sequential loops


def gauss_seidel_aquifer(logk, head: float64[N, M], sweeps: Constant):
    k = np.exp(logk)
    north, south = k[1:-1, 1:-1] + k[:-2, 1:-1], k[1:-1, 1:-1] + k[2:, 1:-1]
    west, east = k[1:-1, 1:-1] + k[1:-1, :-2], k[1:-1, 1:-1] + k[1:-1, 2:]
    scale = 1.4 / (north + south + west + east)
    for _sweep in range(sweeps):
        for i in range(N - 2):
            for j in range(M - 2):
                vertical = north[i, j] * head[i, j + 1] + south[i, j] * head[i + 2, j + 1]
                level = west[i, j] * head[i + 1, j] + east[i, j] * head[i + 1, j + 2]
                head[i + 1, j + 1] = scale[i, j] * (vertical + level) - 0.4 * head[i + 1, j + 1]
    return np.sum(k[1, 1:-1] * (head[0, 1:-1] - head[1, 1:-1]))


@dace.program
def prey_rate(x, y, p):
    return p[0] * x * (1.0 - 0.1 * x) - p[1] * x * y / (1.0 + p[4] * x)


@dace.program
def hunter_rate(x, y, p):
    return p[2] * x * y / (1.0 + p[4] * x) - p[3] * y


def rk4_predator_prey(p, counts: float64[N, 2], dt: Constant):
    path = np.empty((N, 2), np.float64)
    path[0, 0] = p[5]
    path[0, 1] = p[6]
    for t in range(N - 1):
        x1, y1 = path[t, 0], path[t, 1]
        a1, b1 = prey_rate(x1, y1, p), hunter_rate(x1, y1, p)
        x2, y2 = x1 + 0.5 * dt * a1, y1 + 0.5 * dt * b1
        a2, b2 = prey_rate(x2, y2, p), hunter_rate(x2, y2, p)
        x3, y3 = x1 + 0.5 * dt * a2, y1 + 0.5 * dt * b2
        a3, b3 = prey_rate(x3, y3, p), hunter_rate(x3, y3, p)
        x4, y4 = x1 + dt * a3, y1 + dt * b3
        a4, b4 = prey_rate(x4, y4, p), hunter_rate(x4, y4, p)
        path[t + 1, 0] = x1 + dt / 6.0 * (a1 + 2.0 * a2 + 2.0 * a3 + a4)
        path[t + 1, 1] = y1 + dt / 6.0 * (b1 + 2.0 * b2 + 2.0 * b3 + b4)
    gap = np.log(path) - np.log(counts)
    return np.sum(gap**2) / (2 * N)


def reservoir_operation(release, inflow: float64[N], price, capacity: Constant):
    """Only the storage is sequential."""
    planned = np.minimum(np.maximum(release, 0.3), 1.7)
    q = np.empty((N,), np.float64)
    level = np.empty((N + 1,), np.float64)
    level[0] = 0.5 * capacity
    for t in range(N):
        storage = np.minimum(level[t], capacity) + inflow[t]
        released = np.minimum(planned[t], 0.8 * storage)
        q[t] = released
        level[t + 1] = storage - released
    sales = np.maximum(price, 0.0) * q * np.sqrt(1.0 + np.minimum(level[1:], capacity))
    spill = np.maximum(level[1:] - capacity, 0.0)
    shortage = np.maximum(0.25 * capacity - level[1:], 0.0)
    change = release[1:] - release[:-1]
    ramp = np.maximum(change, -change)
    gentle = np.minimum(ramp, 0.5)
    profit = sales - 0.5 * spill**2 - 2.0 * shortage - np.maximum(0.6 - release, 0.0)
    return np.sum(profit) - 0.1 * np.sum(gentle**2 + ramp - gentle)

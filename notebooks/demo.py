"""A stencil program, from function to graph to Reduced IR to code. Run it with `make demo`."""

import sys
import time
from pathlib import Path

import numpy as np

import dataflow as df


@df.program
def gray_scott(u, v, feed, kill, steps):
    """Two chemicals react and diffuse on a grid whose border is fixed."""

    def laplacian(a):
        return a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:] - 4 * a[1:-1, 1:-1]

    inner_u, inner_v = u[1:-1, 1:-1], v[1:-1, 1:-1]
    for _ in range(steps):
        reaction = inner_u * inner_v * inner_v
        du = 0.16 * laplacian(u) - reaction + feed * (1 - inner_u)
        dv = 0.08 * laplacian(v) + reaction - (feed + kill) * inner_v
        inner_u += du
        inner_v += dv


def inputs(size: int = 500, steps: int = 100) -> tuple:
    u, v = np.ones((size, size)), np.zeros((size, size))
    seed = slice(size // 2 - size // 10, size // 2 + size // 10)
    u[seed, seed], v[seed, seed] = 0.5, 0.25
    return u, v, 0.035, 0.065, steps


def timed(function) -> tuple[float, np.ndarray]:
    """The best of three runs, and the concentrations after one."""
    times = []
    for _ in range(3):
        arguments = inputs()
        start = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - start)
    return min(times), np.stack(arguments[:2])


def show(title: str, graph: df.Graph, lines: int = 12) -> None:
    text = repr(graph).splitlines()
    print(f"\n== {title}: {len(text)} lines, {len(graph.unreduced())} not in the Reduced IR")
    print(*(line if len(line) <= 110 else f"{line[:107]}..." for line in text[:lines]), sep="\n")


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    written = gray_scott.graph(*inputs())
    stages = {"written": written, "reduced": written.lower(), "optimized": written.optimize("cpu")}
    for stage, graph in stages.items():
        show(stage, graph)
        (folder / f"{stage}.txt").write_text(f"{graph}\n")
    for target, suffix in (("cpu", "c"), ("opencl", "cl"), ("cuda", "cu")):
        (folder / f"gray_scott.{suffix}").write_text(written.optimize(target).code(target))

    baseline, expected = timed(gray_scott.__wrapped__)
    print(f"\n== times\nnumpy   {baseline * 1e3:8.1f} ms")
    for target in ("cpu", "opencl"):
        try:
            seconds, result = timed(df.program(gray_scott, target=target))
        except df.DeviceError as error:
            print(f"{target:7} skipped: {' '.join(str(error).split())}")
            continue
        np.testing.assert_allclose(result, expected, rtol=1e-9, atol=1e-12)
        print(f"{target:7} {seconds * 1e3:8.1f} ms  {baseline / seconds:5.1f}x  matches NumPy")
    print(f"\nThe graphs and the generated code are in {folder}/.")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "demo-output"))

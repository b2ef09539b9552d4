"""How the cost of simplifying and lowering grows with a program: python -m benchmarks.scaling"""

import gc
import importlib.util
import tempfile
import time
from pathlib import Path

import numpy as np

import dataflow as df

STATEMENTS = (
    "c = a[1:-1] + 0.5 * b[2:]",
    "a[1:-1] = c - b[:-2]",
    "s = s + c.sum()",
    "b[::-1][1:] += a[:-1] * s",
    "m[:, {k} % 3] = m.T[0] + a",
    "if s > {k}:\n        a[0] = b[-1]",
    "for i in range(1, len(a)):\n        b[i] += a[i - 1]",
    "for i, j in df.map[0 : len(a), 0:3]:\n        b[i] += m[i, j]",
    "c = np.maximum(c, a[2:])",
    "a[1:] = a[:-1]",
)


def written_graph(count: int, folder: Path) -> df.Graph:
    body = "".join(f"    {STATEMENTS[k % len(STATEMENTS)].format(k=k)}\n" for k in range(count))
    path = folder / f"statements_{count}.py"
    path.write_text(f"import numpy as np\nimport dataflow as df\ndef f(a, b, m, s):\n{body}")
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec and spec.loader
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return df.program(module.f).graph(np.ones(9), np.ones(9), np.ones((9, 3)), np.float64(0))


def seconds(count: int) -> float:
    """The best of three, each on a new graph, so that no analysis is already cached."""
    times = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as folder:
            graph = written_graph(count, Path(folder))
        gc.collect()
        start = time.process_time()
        graph.simplify().lower()
        times.append(time.process_time() - start)
    return min(times)


if __name__ == "__main__":
    small, large = seconds(100), seconds(1000)
    print(f"100 statements: {small:.2f} s, 1,000 statements: {large:.2f} s, {large / small:.1f}x")

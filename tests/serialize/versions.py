"""The fixtures of the format. Run as a module, it writes those of a new version."""

import re
from pathlib import Path

import numpy as np

import dataflow as df
from dataflow.ir import Schedule, Storage
from dataflow.ir.operators import OPERATORS
from dataflow.ir.signature import Kind
from dataflow.serialize import allowlist
from dataflow.serialize.schema import DTYPES, FORMS, VERSION

HERE = Path(__file__).parent
WEIGHTS = np.array([0.25, 0.5, 0.25])[::-1]
SEEN = []


@df.callback
def note(peak):
    SEEN.append(float(peak))


def sample(u, m, *, steps=3, scale=0.5):
    """Each sample file holds this, so its meaning must not change."""
    v = np.zeros_like(u)
    for _ in range(steps):
        v[1:-1] = WEIGHTS[0] * u[:-2] + WEIGHTS[1] * u[1:-1] + WEIGHTS[2] * u[2:]
        u, v = v, u
    while u[2] > 1:
        u[2] *= scale
    note(u.max())
    return {"u": u, "roots": np.linalg.eigvalsh(m @ m.T), "label": "done"}


def arguments():
    return np.arange(9.0) ** 2, np.arange(64.0).reshape(8, 8) % 7 + np.eye(8)


def schema():
    """All that a file may say, as sorted lines."""
    lines = [f"type {tag}" for tag in FORMS]
    for tag, form in FORMS.items():
        lines += [f"field {tag}.{name}: {_spelled(hint)}" for name, hint in form.fields.items()]
    lines += [f"{kind.__name__} {member}" for kind in (Kind, Schedule, Storage) for member in kind]
    lines += [f"dtype {name}" for name in DTYPES] + [f"operator {name}" for name in OPERATORS]
    # Other versions of Python, NumPy and SciPy add to these.
    borrowed = r"scipy\.|numpy\.random\.\w+\.|_?[A-Z]"
    return sorted(lines + [f"known {x}" for x in allowlist.by_name() if not re.match(borrowed, x)])


def _spelled(hint):
    return hint.__name__ if isinstance(hint, type) else re.sub(r"\b(\w+\.)+", "", str(hint))


def write():
    with (HERE / f"schema-{VERSION}.txt").open("x") as file:
        print(*schema(), sep="\n", file=file)
    path = HERE / f"sample-{VERSION}.json"
    graph = df.program(sample, math="strict").graph(*arguments()).lower()
    graph.apply(graph.matches("tile")[0], sizes=(4,)).save(path)
    path.write_text(path.read_text().replace(f"{HERE.resolve().parents[1]}/", ""))


if __name__ == "__main__":
    write()

"""What a run finds out."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from benchmarks.implementations import BASELINE


@dataclass
class Measurement:
    """One implementation on one program. The figures are present only when it is "ok"."""

    status: Literal["ok", "wrong", "failed", "not installed", "no source"]
    variant: str = ""
    seconds: float | None = None
    first_call: float | None = None
    peak_bytes: int | None = None  # that a warm call adds to the process, its result included
    kept_bytes: int | None = None  # that stay between calls: the compiler, and any workspace
    detail: str = ""


Row = dict[str, Measurement]  # by implementation
Results = dict[str, Row]  # by program


@dataclass
class Peaks:
    """The most that the machine does in a second, on all usable cores."""

    bytes: float
    float32: float
    float64: float


@dataclass
class Run:
    machine: dict[str, str]
    peaks: Peaks
    kernels: Results = field(default_factory=dict)
    apps: Results = field(default_factory=dict)
    tenfold: Results = field(default_factory=dict)  # the kernels, with ten times the work

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")

    @classmethod
    def load(cls, path: Path) -> "Run":
        saved = json.loads(path.read_text())
        run = cls(saved.pop("machine"), Peaks(**saved.pop("peaks")))
        for part, results in saved.items():
            for program, row in results.items():
                getattr(run, part)[program] = {name: Measurement(**row[name]) for name in row}
        return run


def speedup(row: Row, name: str) -> float:
    """Over NumPy. A missing time counts as NumPy's."""
    baseline, seconds = row[BASELINE].seconds, row[name].seconds
    return baseline / seconds if baseline and seconds else 1.0

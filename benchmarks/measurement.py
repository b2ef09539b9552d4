"""What a run finds out."""

from dataclasses import dataclass
from typing import Literal


@dataclass
class Measurement:
    """One implementation on one kernel. Times are in seconds, and present only when it is "ok"."""

    status: Literal["ok", "wrong", "failed", "not installed", "no source"]
    variant: str = ""
    seconds: float | None = None
    first_call: float | None = None
    detail: str = ""


Results = dict[str, dict[str, Measurement]]  # by kernel, then by implementation

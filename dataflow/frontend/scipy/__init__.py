"""SciPy's functions, other than `scipy.special`.

Each module here but `sparse` is imported only once the user has imported its counterpart in SciPy.
"""

from __future__ import annotations

from functools import partial
from types import ModuleType

from dataflow.frontend.registry import ON_IMPORT
from dataflow.support.concurrency import import_whole


def _register(ours: str, theirs: ModuleType) -> None:
    import_whole(f"{__name__}.{ours}").register(theirs)


for _name in ("linalg", "fft", "ndimage", "signal", "sparse", "spatial.distance"):
    ON_IMPORT[f"scipy.{_name}"] = partial(_register, _name.rpartition(".")[2])

"""What can be proved about a graph. Transformations take their legality from here.

Only the names below are public. docs/writing-transformations.md describes them.
"""

from typing import TYPE_CHECKING

from dataflow.support.lazy import import_on_use as _import_on_use

if TYPE_CHECKING:
    from dataflow.analysis.legality import can_reorder, carried, preserves, proves

__all__ = ["can_reorder", "carried", "preserves", "proves"]
_import_on_use(globals(), "legality")

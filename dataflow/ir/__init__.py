"""The classes that a graph is made of, for reading graphs and for writing transformations.

Only the names below are public. docs/ir.md describes them.
"""

from typing import TYPE_CHECKING

from dataflow.support.lazy import import_on_use as _import_on_use

if TYPE_CHECKING:
    from dataflow.ir.expr import Const, Op, Symbol, apply, cast, constant
    from dataflow.ir.index import Index, maximum, minimum
    from dataflow.ir.memory import Combiner, Container, Memlet, Storage
    from dataflow.ir.nodes import (
        Accumulate,
        Allocate,
        Attach,
        Axis,
        Barrier,
        Bind,
        Branch,
        Check,
        Copy,
        Exit,
        Fill,
        HostCall,
        Let,
        Library,
        Loop,
        Map,
        Move,
        Nested,
        Node,
        Reduce,
        Return,
        Schedule,
        Scope,
        Tasklet,
        Transfer,
        View,
        While,
    )
    from dataflow.ir.sdfg import SDFG
    from dataflow.ir.substitute import collect_indices, replace_variable
    from dataflow.ir.term import Expr

__all__ = [
    "Accumulate",
    "Allocate",
    "Attach",
    "Axis",
    "Barrier",
    "Bind",
    "Branch",
    "Check",
    "Combiner",
    "Const",
    "Container",
    "Copy",
    "Exit",
    "Expr",
    "Fill",
    "HostCall",
    "Index",
    "Let",
    "Library",
    "Loop",
    "Map",
    "Memlet",
    "Move",
    "Nested",
    "Node",
    "Op",
    "Reduce",
    "Return",
    "SDFG",
    "Schedule",
    "Scope",
    "Storage",
    "Symbol",
    "Tasklet",
    "Transfer",
    "View",
    "While",
    "apply",
    "cast",
    "collect_indices",
    "constant",
    "maximum",
    "minimum",
    "replace_variable",
]
_import_on_use(globals(), "term", "index", "expr", "substitute", "memory", "nodes", "sdfg")

"""The classes that a graph is made of, for reading graphs and for writing transformations.

Only the names below are public. docs/ir.md describes them.
"""

from dataflow.ir.expr import Const, Op, Symbol, apply, cast, constant
from dataflow.ir.index import Index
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
    Let,
    Library,
    Loop,
    Map,
    Nested,
    Node,
    Reduce,
    Return,
    Schedule,
    Tasklet,
    Transfer,
    View,
    While,
)
from dataflow.ir.sdfg import SDFG
from dataflow.ir.term import Expr

__all__ = [
    *("SDFG", "Node", "Axis", "Schedule", "Container", "Storage", "Memlet", "Combiner"),
    *("Expr", "Index", "Const", "Symbol", "Op", "apply", "cast", "constant"),
    *("Let", "Allocate", "View", "Attach", "Bind"),
    *("Tasklet", "Accumulate", "Transfer", "Copy", "Fill", "Library", "Map", "Reduce"),
    *("Check", "Barrier", "Loop", "While", "Branch", "Nested", "Exit", "Return"),
]

"""Writes by a partitioned nest to replicated arrays, which an all-reduce makes consistent."""

from __future__ import annotations

from dataflow.ir import nodes as n
from dataflow.ir.edit import axes_over, clone, map_memlets, parallel
from dataflow.ir.index import minimum
from dataflow.ir.memory import Combiner, Container, Memlet
from dataflow.ir.names import stem
from dataflow.ir.operators import IDENTITIES
from dataflow.ir.term import Expr
from dataflow.transformations.distribution.blocks import Blocks, at_row
from dataflow.transformations.distribution.splits import Stuck, steps_with


def with_partial_results(
    blocks: Blocks, out: list[n.Node], node: n.Node, axis: n.Axis, own: n.Axis
) -> tuple[n.Node, list[n.Node]]:
    """Rewrite a nest for a rank that runs the iterations `own` of `axis`.

    Gives the new nest, and the nodes that must follow it to combine the ranks' results.
    """
    partials = _Partials(blocks, out, node)
    for name in sorted(node.writes - node.inner_names - blocks.splits.keys()):
        array, steps = blocks.sdfg.containers[name], list(n.walk([node]))
        writers = [x for x in steps if any(m.container == name for m in x.outputs)]
        written = [m for x in writers for m in x.outputs if m.container == name]
        folds = [x for x in writers if isinstance(x, n.Accumulate) and x.combiner.identity]
        forms = {(x.combiner, x.output.dtype, x.output.component) for x in folds}
        is_read = any(m.container == name for x in steps for m in x.inputs)
        rows = written[0].index
        along = [k for k, row in enumerate(rows) if steps_with(row, axis.name, node.inner_names)]
        computed = {x.name for x in steps if isinstance(x, n.Let)}
        is_scattered = blocks.is_large(array) and any(m.names & computed for m in written)
        if not (along or is_read or is_scattered) and folds == writers and len(forms) == 1:
            if folds[0].combiner.name not in IDENTITIES:
                cause = "ranks cannot combine values by a function of the user's"
                raise Stuck(cause, node, 'Give `wcr` a name, such as "add".', folds[0])
            partials.fold(array, folds)
        elif along and blocks.is_small(array) and len({m.index[along[0]] for m in written}) == 1:
            partials.join(array, written[0], along[0], axis, own)
        else:
            is_given = array in blocks.sdfg.arguments
            cause = f"it gathers rows from all ranks into {stem(name) if is_given else 'one array'}"
            advice = f"Scatter {name} too." if is_given else "Reduce it, or call `.gather()` first."
            raise Stuck(cause, node, advice, writers[0])
    if not partials.arrays:
        return node, []
    message = blocks.all_reduce(node, partials.operators, partials.arrays)
    return partials.node, [*partials.before_message, message, *partials.after_message]


class _Partials:
    """Collects the arrays of one all-reduce, and the nodes before and after it."""

    def __init__(self, blocks: Blocks, out: list[n.Node], node: n.Node) -> None:
        self.names, self.out, self.node, self.source = blocks.names, out, node, node.source
        self.operators: list[str] = []
        self.arrays: list[Memlet] = []
        self.before_message: list[n.Node] = []
        self.after_message: list[n.Node] = []

    def _within(self, array: Container, element: Memlet, value: Expr) -> n.Node:
        """Build a store under a bounds test, since the nest's store may be conditional."""
        store = n.Tasklet(element, value, source=self.source)
        return n.Branch(array.holds(element.index), (store,), source=self.source)

    def fold(self, array: Container, folds: list[n.Accumulate]) -> None:
        """Privatise a reduction on each rank, and combine the all-reduced total into the array."""
        combiner, target, source = folds[0].combiner, folds[0].output, self.source
        moving = [
            k
            for k, index in enumerate(target.index)
            if index.names & self.node.inner_names or any(x.output.index[k] != index for x in folds)
        ]
        shape = tuple(array.shape[k] for k in moving)
        partial = Container.dense(self.names.fresh(array.name), target.dtype, shape)
        axes, index = axes_over(shape, self.names)
        for k, row in zip(moving, index, strict=True):
            target = at_row(target, k, row)
        reset = n.Tasklet(partial[index], combiner.neutral, source=source)
        fold = self._within(array, target, combiner(target, partial[index]))
        self.out += [n.Allocate(partial, source=source), *parallel(axes, [reset], source=source)]
        self.after_message += clone(parallel(axes, [fold], source=source), self.names)
        node = map_memlets(self.node, [array.name], lambda m: partial[[m.index[k] for k in moving]])
        self.node = node.renamed({array.name: partial.name})
        self.operators.append(combiner.name)
        self.arrays.append(partial.whole)

    def join(
        self, array: Container, written: Memlet, along: int, axis: n.Axis, own: n.Axis
    ) -> None:
        """All-gather an array in which each iteration writes its own row.

        A rank puts the least value in the others' rows, so the maximum over the ranks is what the
        owner wrote.
        """
        greatest, source = Combiner.of("maximum", array.dtype), self.source
        across = tuple(extent for k, extent in enumerate(array.shape) if k != along)
        axes, index = axes_over(across, self.names)
        row = array[[*index[:along], written.index[along], *index[along:]]]
        blank = self._within(array, row, greatest.neutral)
        for others in (axis.but(stop=minimum(own.start, axis.stop)), axis.but(start=own.stop)):
            blanks = parallel([others, *axes], [blank], source=source)
            self.before_message += clone(blanks, self.names)
        self.operators.append(greatest.name)
        self.arrays.append(array.whole)

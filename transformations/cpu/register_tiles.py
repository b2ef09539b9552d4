"""Register tiling of matrix products and other contractions: packing and a microkernel."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from dataflow.analysis.aliases import memory_of
from dataflow.analysis.bounds import facts_at
from dataflow.analysis.combiners import has_ordered_writes, may_reorder
from dataflow.analysis.cost import by_stride, is_costly
from dataflow.analysis.dependences import carried_containers
from dataflow.errors import Refused
from dataflow.ir import nodes as n
from dataflow.ir.edit import clone, parallel, rectangular, rewrite
from dataflow.ir.expr import Op, all_of, atoms, cast, constant, less
from dataflow.ir.index import INT64, ZERO, Index, maximum, minimum, product
from dataflow.ir.memory import Combiner, Container, Memlet, loads, unravel
from dataflow.ir.sdfg import SDFG
from dataflow.ir.target import Target
from dataflow.ir.term import Expr
from dataflow.support.frozen import Frozen
from dataflow.transformations.framework.registry import transformation

_SERIAL, _LANES = n.Schedule.SEQUENTIAL, n.Schedule.VECTOR
_VECTORS = 3  # across a tile
_TILES_DOWN = 12  # in a block of rows, which shares each packed panel
_MOST_LETS = 8
_TYPICAL_THREADS = 8


class Contraction(Frozen):
    """A generalised matrix product: a reduction whose terms combine row and column operands."""

    outer: n.Map  # over the batch and the rows
    nest: n.Reduce
    update: n.Accumulate
    term: Expr  # the accumulated value, with the map's `Let` symbols inlined
    rows: tuple[n.Axis, ...]
    column: n.Axis
    depth: tuple[n.Axis, ...]
    shift: Index  # in `term`, columns count from here, as those of `a[:, i:]` do from `i`

    @property
    def shifted(self) -> n.Axis:
        """The column axis in the coordinates that `term` uses."""
        start, stop = self.column.start + self.shift, self.column.stop + self.shift
        return self.column.but(start=start, stop=stop)

    def column_operands(self, expr: Expr) -> Iterator[Expr]:
        """Yield the column operands to pack: the largest subexpressions that no row affects."""
        if self.column.name in expr.names:
            if any(axis.name in expr.names for axis in self.rows):
                yield from (part for arg in expr.parts for part in self.column_operands(arg))  # type: ignore[arg-type]
            else:
                yield expr

    def row_operands(self, expr: Expr) -> Iterator[Expr]:
        """Yield the row operands to pack: column-invariant parts that cost more than a load."""
        if self.column.name in expr.names:
            if any(axis.name in expr.names for axis in self.rows) and isinstance(expr, Op):
                yield from (part for arg in expr.args for part in self.row_operands(arg))
        elif summed := [axis.name for axis in self.depth if axis.name in expr.names]:
            indices = expr.index if isinstance(expr, Memlet) else ()
            if isinstance(expr, Op) or any(i.slope(k) is None for i in indices for k in summed):
                yield expr


def contractions(outer: n.Map) -> Iterator[Contraction]:
    """Find the contractions in a map, or in a map directly inside it, without checking legality."""
    for holder in (outer, *(x for x in outer.body if isinstance(x, n.Map) and len(x.axes) == 1)):
        for nest in holder.body:
            if isinstance(nest, n.Reduce) and (found := _match(outer, holder, nest)):
                yield found


def _match(outer: n.Map, holder: n.Map, nest: n.Reduce) -> Contraction | None:
    """Match `nest`, which lies in the body of `holder`, as a contraction."""
    scopes: list[n.Map] = []
    update: n.Node = nest
    while isinstance(update, n.Map) and update.schedule is n.Schedule.UNSCHEDULED and update.body:
        scopes.append(update)
        *lets, update = update.body
        if not all(isinstance(let, n.Let) for let in lets):
            return None
    if not isinstance(update, n.Accumulate) or is_costly(nest):
        return None
    axes = [axis for scope in scopes for axis in scope.axes]
    depth = tuple(axis for axis in axes if axis.name not in update.output.names)
    enclosing = dict.fromkeys([*outer.axes, *holder.axes, *axes])
    *around, column = (axis for axis in enclosing if axis not in depth)
    term = _inline_lets(update.value, [x for s in (outer, holder, *scopes) for x in s.body])
    if term is None or not depth or not {*around} <= {*outer.axes}:
        return None
    along = (i for m in loads(term) for i in m.index if i.slope(column.name) == 1)
    terms = next(along, ZERO).terms.items()
    shift = Index({m: w for m, w in terms if len(m) == 1 and m[0] in {a.name for a in around}})
    term = term.substitute({column.name: column.index - shift})
    # What an iteration allocates differs from row to row, though no index says so.
    own = {axis.name for axis in around}
    sources = [x.names | own if x.names & outer.containers.keys() else x.names for x in atoms(term)]
    shared = frozenset().union(*(names for names in sources if column.name in names))
    rows = tuple(axis for axis in around if axis.name not in shared)
    summed = {axis.name for axis in depth}
    is_read_by_rows = any(x & summed and x & {axis.name for axis in rows} for x in sources)
    if not (is_read_by_rows and shared & summed):
        return None
    return Contraction(outer, nest, update, term, rows, column, depth, shift)


def _replaced(expr: Expr, parts: dict[Expr, Expr]) -> Expr:
    """Replace subexpressions by the entries of `parts`."""
    if expr in parts or not isinstance(expr, Op):
        return parts.get(expr, expr)
    return expr.rebuild(lambda arg: _replaced(arg, parts))


def _inline_lets(expr: Expr, nodes: Sequence[n.Node]) -> Expr | None:
    """Inline the `Let` definitions among `nodes` into `expr`. None if they nest too deeply."""
    values = {x.symbol: x.value for x in nodes if isinstance(x, n.Let)}
    for _ in range(_MOST_LETS):
        if (longer := _replaced(expr, values)) == expr:
            return expr
        expr = longer
    return None


def obstacle(sdfg: SDFG, found: Contraction) -> str | None:
    """Say why a block of rows cannot have all its sums computed first, or None if it can."""
    outer, column, rows = found.outer, found.column, found.rows
    axes = {axis.name for axis in (*outer.axes, column, *found.depth)}
    around = [axis for axis in outer.axes if axis is not column]
    own, batch = outer.inner_names, {axis.name for axis in around if axis not in rows}
    if not may_reorder(found.update.combiner) or has_ordered_writes(sdfg, outer.body):
        return "The order in which values are combined must be kept."
    if outer.errors:
        return "The map holds a run-time check."
    if outer.contains(n.View, n.Bind, n.Attach):
        return "The map defines an alias of an array."
    if found.term.dtype.kind not in "iuf" or found.term.dtype.char == "e":
        return f"The microkernel has no vectors of {found.term.dtype}."
    output = found.update.output
    used = found.term.names.union(*(index.names for index in output.index))
    if used & own - axes or memory_of(sdfg, used) & memory_of(sdfg, outer.writes):
        return "The map itself computes an operand."
    ends = [end for end in (found.shifted.start, found.shifted.stop) if end.names & own - batch]
    if any(axis.step != 1 for axis in (*rows, column, *found.depth)):
        return "An axis of the contraction has a step other than 1."
    if (
        rectangular(around) < len(around)
        or any(a.names & own - batch != {a.name} for a in found.depth)
        or (ends and (len(ends), len(rows)) != (1, 1))
        or any(end.names & own - batch != {rows[0].name} for end in ends)
        or any(getattr(end.slope(rows[0].name), "constant", None) is None for end in ends)
    ):
        return "The rows and columns form no rectangle or triangle."
    inside = facts_at(sdfg, outer).within((*around, *found.depth))
    read = [m for m in loads(found.term) if column.name not in m.names]
    exists = all_of(*(sdfg.containers[m.container].holds(m.index) for m in read))
    if ends and not (inside.holds(column.is_entered) or inside.holds(exists)):
        return "A row with no columns may have nothing to read."
    return None


@transformation
def tile_in_registers(sdfg: SDFG, node: n.Map, vectors: int = _VECTORS) -> SDFG:
    """Register-tile a matrix product or a similar contraction, with packing and a microkernel.

    Each block of rows first computes all its sums, from operands that are packed to fit the caches.
    A tile is `vectors` wide, and has as many rows as the registers allow. Safe when the terms may
    be reordered and the map writes none of the operands.
    """
    if vectors not in range(2, 8):
        raise ValueError(f"vectors must be from 2 to 7, not {vectors!r}")
    return register_tiled(sdfg, node, Target.of("cpu"), vectors)


def register_tiled(sdfg: SDFG, node: n.Map, target: Target, vectors: int = _VECTORS) -> SDFG:
    """`tile_in_registers`, with a microkernel and panels that fit a target."""
    cause = "No reduction here combines what a row reads with what a column reads."
    for found in contractions(node):
        if not (cause := obstacle(sdfg, found) or ""):
            return sdfg.replace(node, *_Tiling(sdfg, found, target, vectors).nodes())
    advice = "" if any(contractions(node)) else "Choose a map that computes a matrix product."
    raise Refused(cause, node.source, advice)


class _Tiling:
    """Builds the blocked loop nest for one contraction, in the manner of a BLAS GEMM.

    map batch, block:                # `height` rows each
        sums[:, :] = identity
        for slab:                    # `deep` steps of the reduction
            pack the row operands that cost more than a load
            for strip:               # some vectors of columns, or 1 in the remainder
                pack the column operands into panels
                for tile:            # `down` rows: the microkernel
                    held[:, :] = identity
                    for k in slab:
                        held[row, lane] += term(row, k, panel[k, lane])
                    sums[tile, strip] += held
        map row in block:
            the original body, which loads its reduction from `sums`
    """

    def __init__(self, sdfg: SDFG, found: Contraction, target: Target, vectors: int) -> None:
        self.target, self.vectors = target, vectors
        self.combiner = self.in_tile = found.update.combiner
        total_dtype = found.term.dtype
        match found.term:
            case Op("cast", (narrow,)) if found.update.fused and narrow.dtype.char == "f":
                found = found.but(term=narrow)
                self.in_tile = Combiner.of("add", narrow.dtype)
        self.sdfg, self.found, self.names = sdfg, found, sdfg.fresh_names()
        dtype = found.term.dtype
        self.lanes = target.vector_bytes // dtype.itemsize
        self.down = max(target.vector_registers * 3 // 4 // vectors, 1)  # the others hold operands
        self.height = Index.of(self.names.fresh("rows"))
        self.deep = Index.of(self.names.fresh("deep"))
        self.offset = Index.of(self.names.fresh("offset"))  # of a row in its block
        self.facts = facts_at(sdfg, found.outer)
        self.sizes = tuple(self.facts.simplified(axis.size) for axis in found.rows)
        self.total = product(self.sizes)
        self.block = self.new_axis("block", (self.total + self.height - 1) // self.height)
        self.first = self.block.index * self.height
        self.count = minimum(self.height, self.total - self.first)
        ends = [found.shifted.substitute(self.row(k)) for k in (ZERO, self.count - 1)]
        self.start = minimum(*(end.start for end in ends))
        self.width = maximum(maximum(*(end.stop for end in ends)) - self.start, 0)
        shape = (self.height, (self.width + self.lanes - 1) // self.lanes * self.lanes)
        self.sums = Container.dense(self.names.fresh("sums"), total_dtype, shape)

    def new_axis(self, name: str, size: Index | int) -> n.Axis:
        """Make a fresh axis over `range(size)`."""
        return n.Axis.over(self.names.fresh(name), size)

    def row(self, offset: Index) -> dict[str, Index]:
        """The values of the original row axes at an offset into the current block."""
        rows = self.found.rows
        digits = unravel(self.first + offset, self.sizes)
        return {axis.name: axis.start + digit for axis, digit in zip(rows, digits, strict=True)}

    def nodes(self) -> list[n.Node]:
        """Choose the block sizes, and build the nodes that replace the map."""
        found, down, item = self.found, self.down, self.found.term.dtype.itemsize
        outer, (k, *others) = found.outer, found.depth
        batch = tuple(axis for axis in outer.axes if axis not in (*found.rows, found.column))
        # The blocks of a reduction set the order of its terms, which must not follow the threads.
        threads = _TYPICAL_THREADS if outer.accumulated else self.target.threads
        rows_per_task = self.total * product(axis.size for axis in batch) // (2 * threads)
        widest = self.facts.within(outer.axes).upper_bound(found.column.size, outer.inner_names)
        room = Index.of(self.target.l2_bytes // (down * item)) // maximum(widest or 1, 1)
        enough = (self.total + down - 1) // down
        tiles = minimum(maximum(rows_per_task // down, 2), enough, room, _TILES_DOWN)
        # A panel may be twice the size of L1, since L2 is fast enough to feed the microkernel.
        steps = 2 * self.target.l1_bytes // (self.vectors * self.lanes * item)
        deep = maximum(Index.of(steps) // maximum(product(axis.size for axis in others), 1), 1)
        slab = self.new_axis("slab", (k.size + self.deep - 1) // self.deep)
        begin = k.start + slab.index * self.deep
        depth = (k.but(start=begin, stop=minimum(begin + self.deep, k.stop)), *others)
        wide = self.vectors * self.lanes
        middle = self.width // wide * wide
        strips = [(ZERO, middle, wide), (middle, self.width, self.lanes)]
        r, c = (self.new_axis("i", extent) for extent in self.sums.shape)
        fill = n.Tasklet(self.sums[r.index, c.index], self.combiner.neutral)
        packing, term = self.packed_rows(depth)
        sweeps = (x for strip in strips for x in self.strips(depth, term, *strip))
        body = (
            n.Let(str(self.deep), deep),
            n.Allocate(self.sums),
            n.Map((r,), (n.Map((c,), (fill,), _LANES),), _SERIAL),
            n.Loop((slab,), (*packing, *sweeps)),
            self.epilogue(),
        )
        rows = self.facts.simplified(maximum(tiles, 1) * down)
        height = n.Let(str(self.height), rows, source=outer.source)
        return [height, outer.but(axes=(*batch, self.block), body=body)]

    def packed_rows(self, depth: tuple[n.Axis, ...]) -> tuple[list[n.Node], Expr]:
        """Pack the row operands once for all strips. Give those nodes and the new term."""
        steps: list[n.Node] = []
        packed: dict[Expr, Expr] = {}
        r, place = self.new_axis("row", self.count), [axis.index - axis.start for axis in depth]
        shape = (self.height, self.deep, *(axis.size for axis in depth[1:]))
        for formula in dict.fromkeys(self.found.row_operands(self.found.term)):
            table = Container.dense(self.names.fresh("panel"), formula.dtype, shape)
            packed[formula] = table[self.offset, *place]
            store = n.Tasklet(table[r.index, *place], formula.substitute(self.row(r.index)))
            fill = n.Map((r, *depth[:-1]), (n.Map(depth[-1:], (store,), _LANES),), _SERIAL)
            steps += [n.Allocate(table), n.Branch(less(0, self.width), clone([fill], self.names))]
        return steps, _replaced(self.found.term, packed)

    def strips(
        self, depth: tuple[n.Axis, ...], term: Expr, start: Index, stop: Index, wide: int
    ) -> n.Region:
        """Build the loop over strips of `wide` columns, which packs panels and runs the tiles."""
        found, strip = self.found, n.Axis(self.names.fresh("strip"), start, stop, wide)
        lane, place = self.new_axis("lane", wide), [axis.index - axis.start for axis in depth]
        used = lane.but(stop=minimum(wide, stop - strip.index)) if wide == self.lanes else lane
        shape = (self.deep, *(axis.size for axis in depth[1:]), lane.size)
        steps: list[n.Node] = []
        packed: dict[Expr, Expr] = {}
        for operand in dict.fromkeys(found.column_operands(found.term)):
            panel = Container.dense(self.names.fresh("panel"), operand.dtype, shape)
            packed[operand] = element = panel[*place, lane.index]
            value = operand.substitute({found.column.name: self.start + strip.index + lane.index})
            *slow, fast = by_stride(self.sdfg, (*depth, used), loads(value))
            copy = n.Map((fast,), (n.Tasklet(element, value),), _LANES)
            zeros = n.Map((lane,), (n.Tasklet(element, constant(0, operand.dtype)),), _LANES)
            steps.append(n.Allocate(panel))
            if used is not lane:  # the last strip is padded with zeros
                steps += clone([n.Map(depth, (zeros,), _SERIAL)], self.names)
            steps += clone([n.Map(tuple(slow), (copy,), _SERIAL)], self.names)
        steps.append(self.tiles(depth, strip.index, lane, _replaced(term, packed)))
        return clone([n.Loop((strip,), tuple(steps), source=found.nest.source)], self.names)

    def tiles(self, depth: tuple[n.Axis, ...], column: Index, lane: n.Axis, term: Expr) -> n.Loop:
        """Build the loop that runs the microkernel down the rows of one strip.

        A tile that extends past the last row repeats that row, so it needs no branch.
        """
        names, r = self.names, self.new_axis("row", self.down)
        tile = n.Axis(names.fresh("tile"), ZERO, self.count, self.down)
        held = Container.dense(names.fresh("held"), term.dtype, (r.size, lane.size))
        offset = minimum(tile.index + r.index, self.count - 1)
        point = {**self.row(offset), str(self.offset): offset}
        point = {name: value for name, value in point.items() if name in term.names}
        table = {name: Container.dense(names.fresh(name), INT64, (r.size,)) for name in point}
        element = held[r.index, lane.index]

        def each(step: n.Node, *lets: n.Node) -> n.Region:
            return clone([n.Map((r,), (*lets, n.Map((lane,), (step,), _LANES)), _SERIAL)], names)

        update = self.found.update.but(
            output=element, value=term, combiner=self.in_tile, fused=self.target.has_fma
        )
        lookups = (n.Let(name, column[r.index,]) for name, column in table.items())
        total = self.sums[tile.index + r.index, column + lane.index]
        body = (
            *map(n.Allocate, (held, *table.values())),
            n.Map((r,), tuple(n.Tasklet(table[k][r.index,], v) for k, v in point.items()), _SERIAL),
            *each(n.Tasklet(element, self.in_tile.neutral)),
            n.Reduce(depth, each(update, *lookups), _SERIAL, (held.name,)),
            *each(n.Tasklet(total, self.combiner(total, cast(element, total.dtype)))),
        )
        return n.Loop((tile,), body)

    def epilogue(self) -> n.Map:
        """Build the original loop body for a block, with the reduction as a load from `sums`."""
        found, own = self.found, self.new_axis(self.found.rows[-1].name, self.count)
        column, outer = found.column, found.outer
        total: Memlet = self.sums[own.index, column.index + found.shift - self.start]
        inner = [column] if column.name in found.nest.inner_names else []
        update, facts = found.update.but(value=total), facts_at(self.sdfg, found.nest)
        # Several columns may share an output, as in c[j // 2].
        shared = carried_containers(self.sdfg, facts, column, (update,)) if inner else []
        fold = parallel(inner, [update], shared, source=found.nest.source)
        if (output := found.update.output).index:  # it need not exist if nothing is accumulated
            exists = self.sdfg.containers[output.container].holds(output.index)
            if not facts.within(inner).holds(exists):
                fold = (n.Branch(all_of(*(axis.is_entered for axis in found.depth)), fold),)
        body = rewrite(outer.body, lambda node: fold if node is found.nest else None)
        if column in outer.axes:
            body = (outer.but(axes=(column,), body=body, id=0),)
        point = self.row(own.index)
        return outer.but(axes=(own,), body=tuple(x.substitute(point) for x in body), id=0)

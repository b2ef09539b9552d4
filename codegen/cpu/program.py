"""A whole graph, control flow included, as one C file."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

from dataflow.analysis.aliases import writes_arguments
from dataflow.analysis.cost import THREADING_WORK, work
from dataflow.analysis.liveness import borrowing, last_uses
from dataflow.codegen.c.dialects import C
from dataflow.codegen.c.expressions import DType, tag
from dataflow.codegen.c.printer import SHOWN_VALUES, Printer, captured, is_variable
from dataflow.codegen.c.sources import packaged
from dataflow.codegen.cpu import draws, routines
from dataflow.codegen.cpu.exchange import KIND_NAMES, host_calls, operands_of, plain_form
from dataflow.codegen.cpu.interrupts import poll_periods
from dataflow.codegen.cpu.outlining import needs_full_optimization, nests_to_outline
from dataflow.codegen.cpu.units import CFile, Function
from dataflow.codegen.vector.legalization import legalized
from dataflow.codegen.vector.loops import vector_code
from dataflow.codegen.vector.printer import VectorPrinter
from dataflow.ir import nodes as n
from dataflow.ir.expr import TRUE, all_of, at_most, less, value_of
from dataflow.ir.index import INT64, ZERO, Index, product
from dataflow.ir.memory import Container, Memlet, Storage
from dataflow.ir.sdfg import SDFG
from dataflow.ir.signature import Kind
from dataflow.ir.term import Expr
from dataflow.support import machine

_UNROLLED = 8
# What `Speller.name` gives, perhaps before a suffix of the printer's.
_VARIABLE = re.compile(r"\b(?!df_)[a-z][a-z0-9_]*_\d*(?=\b|(?:owner|slot)\b)")


def c_file(sdfg: SDFG) -> CFile:
    """Print a scheduled graph as C."""
    printer = CPrinter(sdfg)
    printer.program()
    printer.entry()
    is_demanding = needs_full_optimization(sdfg, sdfg.body, printer.outlined)
    main = Function("\n".join(printer.lines), is_demanding)
    declarations = [*printer.definitions(), *printer.declarations]
    return CFile("\n".join(declarations), (main, *printer.functions))


class CPrinter(Printer):
    """Prints a whole program for the CPU: memory, threads, SIMD loops and calls to Python."""

    can_be_interrupted = True
    lends_arrays = True  # to Python: unless that keeps them, their pool can then reuse them
    calls_numpy = True  # whether it has `call->routines`

    def __init__(self, sdfg: SDFG) -> None:
        super().__init__(sdfg, C)
        self.declarations: list[str] = []
        self.functions: list[Function] = []  # the thread tasks and the outlined nests
        self.names = sdfg.fresh_names()
        self.register_bytes = machine.vector_bytes()
        self.outlined: set[n.Node] = set()
        self._by_text: dict[str, str] = {}  # the name of each function, by its canonical text
        self.periods = poll_periods(sdfg) if self.can_be_interrupted else {}
        failures = enumerate(routines.failures(sdfg), len(self.check_numbers) + 1)
        self.failure_numbers = {call: number for number, call in failures}
        self.draws = sdfg.derived(draws.draws) if self.calls_numpy else {}
        self.ends_of_loans = draws.ends_of_loans(sdfg) if self.draws else set()
        parameters = enumerate(sdfg.signature.parameters)
        self.owners = {parameter.name: f"(void *){2 * k + 1}" for k, parameter in parameters}

    def definitions(self) -> list[str]:
        """Return the definitions that the lines so far need, after the headers."""
        prototypes = sorted(self.spell.math.values())
        return [*prototypes, *(x for name, x in self.spell.definitions.items() if name != "df_i64")]

    def symbols(self) -> dict[str, str]:
        """The symbols of the signature, with their types."""
        return {
            name: self.spell.type(INT64 if parameter.is_array else parameter.dtype)
            for parameter in self.sdfg.signature.parameters
            for name in parameter.symbols
        }

    def program(self, *others: str) -> None:
        """Print the body as a function of the call, `others`, the arrays and the symbols."""
        name = self.spell.name
        arrays = map(self.array_parameter, self.sdfg.arguments)
        scalars = [f"{kind} {name(symbol)}" for symbol, kind in self.symbols().items()]
        self.line("")
        with self.block(
            f"static void df_program({', '.join(['df_call *call', *others, *arrays, *scalars])})"
        ):
            self.start_function(self.sdfg.body)
            self.region(self.sdfg.body)

    def array_parameter(self, container: Container) -> str:
        # Python may reach an argument by another route.
        in_python = (call for call in host_calls(self.sdfg) if not call.callee.is_pure)
        is_exposed = any(call.callee.touches_arrays for call in in_python)
        restrict = "" if is_exposed else "restrict "
        return f"{self.element_type(container)} *{restrict}{self.spell.name(container.name)}"

    def array_argument(self, container: Container, slot: int) -> str:
        """Spell the value of an `array_parameter`, for an array whose slots begin at `slot`."""
        return f"(void *)slots[{slot}]"

    def call_program(self, given: list[str]) -> None:
        self.line(f"df_program({', '.join(['call', *given])});")

    def start_function(self, body: n.Region) -> None:
        self.plan_outlining(body)
        self.open_pool(body)

    def entry(self) -> None:
        """Print the entry point, which takes arguments in slots of 8 bytes and checks the guards.

        An array fills one slot for its address and one for each symbol. A scalar fills two.
        """
        name, slot, starts = self.spell.name, 0, {}
        self.line("")
        with self.block("void df_enter(df_call *call, const df_i64 *slots)"):
            for parameter in self.sdfg.signature.parameters:
                if parameter.is_array:
                    starts[parameter.name] = slot
                    for slot, symbol in enumerate(parameter.symbols, slot + 1):  # noqa: B020
                        self.line(f"const df_i64 {name(symbol)} = slots[{slot}];")
                else:
                    raw, kind = f"{name(parameter.name)}raw", self.spell.type(parameter.dtype)
                    element = self.element_type(Container("", parameter.dtype))
                    self.line(
                        f"{element} {raw}; __builtin_memcpy(&{raw}, slots + {slot}, sizeof {raw});"
                    )
                    value = self.spell.unpacked(raw, parameter.dtype)
                    self.line(f"const {kind} {name(parameter.name)} = {value};")
                slot += 1 if parameter.is_array else 2
            for guard in self.sdfg.signature.guards:
                with self.block(f"if (!({self.value(guard.condition)}))"):
                    self.line("call->failure = DF_OTHER_ARGUMENTS; return;")
            self.line("if (!call->due) call->due = &call->failure;")
            body = self.sdfg.body if self.can_be_interrupted else ()
            if any(x.contains(n.Poll) or writes_arguments(self.sdfg, x) for x in body):
                self.line("call->needs_safepoint = 1;")
            arrays = [self.array_argument(c, starts[c.name]) for c in self.sdfg.arguments]
            self.call_program([*arrays, *map(name, self.symbols())])

    def plan_outlining(self, body: n.Region) -> None:
        self.outlined.update(nests_to_outline(self.sdfg, body))

    def open_pool(self, region: n.Region) -> None:
        if any(
            isinstance(x, n.Allocate) and x.container.storage is Storage.HOST
            for x in n.walk(region)
        ):
            self.line("DF_AT_EXIT(df_drain) df_pool pool = {.cache = call->block_cache};")

    def failure(self, report: str) -> str:
        return f"return df_fail(call, {report});"

    def region(self, region: n.Region) -> None:
        """Print a region. Each array is released after its last use, as in NumPy."""
        owned = [
            x.container.name
            for x in region
            if isinstance(x, n.Declare)
            and x.container.storage is Storage.HOST
            and x not in self.sdfg.derived(borrowing)
        ]
        ending = last_uses(region, owned)
        for node in region:
            if node in self.outlined:
                self.call_outlined(node)
            else:
                self.node(node)
            if node in self.ends_of_loans:
                self.line("df_end_loan(call);")
            for name in ending.get(node, ()) if node is not region[-1] else ():
                self.line(f"df_release(&{self.owners[name]});")

    def node(self, node: n.Node) -> None:
        name = self.spell.name
        match node:
            case n.Allocate(container) if container.storage is Storage.HANDLE:
                self.line(f"DF_AT_EXIT(df_unbind) df_handle {name(container.name)} = {{0}};")
            case n.Allocate(container) if container.storage is not Storage.REGISTER:
                size = self.size_in_bytes(container)
                self.own(container, f"df_allocate(&pool, {size})", name(container.name))
                shown = f"df_bytes({size})" + ", 0" * (SHOWN_VALUES - 1)
                failure = self.failure(f"DF_OUT_OF_MEMORY, {shown}")
                self.line(f"if (!{name(container.name)}) {failure}")
            case n.Attach(container, handle):
                held = name(handle.container)
                if node in self.sdfg.derived(borrowing):
                    self.point_to(container, f"{held}.data")
                    self.owners[container.name] = f"{held}.owner"
                else:
                    self.own(container, f"{held}.data", f"df_retain({held}.owner)")
            case n.Bind(handle, target):
                owner = self.owners.get(target.container, "0")
                self.line(f"df_bind(&{name(handle.container)}, {owner}, {self.address(target)});")
            case n.Copy(output, source):
                ends = f"{self.address(output)}, {self.address(source)}"
                self.on_bytes(f"__builtin_memcpy({ends}", output)
            case n.Fill(output, value):
                byte = value_of(value).tobytes()[0]
                self.on_bytes(f"__builtin_memset({self.address(output)}, {byte}", output)
            case n.Library(_, output, operands):
                self.line("{}(call, {});".format(*self.matmul(output, *operands)))
                self.line("DF_POLL;")
            case n.HostCall() if self.calls_numpy and routines.is_native(node):
                self.spell.definitions["df_routines"] = packaged("cpu/routines.h")
                routines.print_call(self, node)
                self.line("DF_POLL;")
            case n.HostCall() if node in self.draws:
                self.spell.definitions["df_routines"] = packaged("cpu/routines.h")
                with self.block(f"if (__builtin_expect(!{draws.attempt(self, node)}, 0))"):
                    self.call_python(node)
            case n.HostCall():
                self.call_python(node)
            case n.Return(arrays, scalars, form):
                values = [*((Kind.ARRAY, m) for m in arrays), *((Kind.NUMPY, s) for s in scalars)]
                result = self.sdfg.signature.results[form]
                if (plain := plain_form(result)) is not None:
                    form, values = plain, [(kind, values[k][1]) for kind, k in result.leaves]
                self.hand_over(form, values)
                self.line("return;")
            case n.While(body) if (period := self.periods.get(node, 1)) > 1:
                with self.block("for (;;)"):
                    with self.block(f"for (int left = {period}; left; left--)"):
                        self.region(body)
                    self.line("DF_POLL;")
            case n.Check():
                self.start_iteration(node)
                super().node(node)
            case n.Poll(body):
                self.line("DF_POLL;")
                with self.block("if (__builtin_expect(call->is_interrupted, 0))"):
                    self.region(body)
                    self.line(self.host_failure())
            case n.Map(schedule=n.Schedule.THREADS):
                self.on_threads(node)
            case _:
                super().node(node)

    def host_failure(self) -> str:
        """Return the statement that leaves the function because the host has failed."""
        return self.failure("DF_HOST_FAILED" + ", 0" * SHOWN_VALUES)

    def call_python(self, node: n.HostCall) -> None:
        operands = operands_of(node)
        self.hand_over(host_calls(self.sdfg).index(node), operands, self.lends_arrays)
        arrays = (x for kind, x in operands if kind in (Kind.ARRAY, Kind.READ_ONLY))
        names = dict.fromkeys(x.container for x in arrays if isinstance(x, Memlet))
        with self.block(""):
            self.line("const int has_failed = !call->host || call->host(call);")
            for name in names if self.lends_arrays else ():
                if name in self.sdfg.declarations and name in self.owners:
                    self.line(f"df_take_back({self.owners[name]});")
            self.line(f"if (has_failed) {self.host_failure()}")

    def fused_multiply_add(self, dtype: DType) -> str:
        return "__builtin_fma" + "f" * (dtype.char == "f")

    def size_in_bytes(self, container: Container) -> str:
        """Spell a container's size in floating point, where the product cannot wrap."""
        extents = (self.spell.expression(extent, str) for extent in container.shape)
        return " * ".join([f"{container.dtype.itemsize}.0", *extents])

    def on_bytes(self, call: str, memlet: Memlet) -> None:
        size = self.value(memlet.size * memlet.dtype.itemsize)
        self.line(f"if ({size} > 0) {call}, {size});")

    def own(self, container: Container, address: str, owner: str) -> None:
        name = self.spell.name(container.name)
        self.owners[container.name] = f"{name}owner"
        self.point_to(container, address)
        self.line(f"DF_AT_EXIT(df_release) void *{name}owner = {owner};")

    def point_to(self, container: Container, address: str) -> None:
        name = self.spell.name(container.name)
        self.line(f"{self.element_type(container)} *const {name} = {address};")

    def address(self, memlet: Memlet) -> str:
        """Spell the address of a slice. An empty one gets the origin: its offset may overflow."""
        first, has_any = memlet.first, all_of(*(less(0, extent) for extent in memlet.shape))
        if has_any == TRUE or not first.names - {first.container}:
            return f"&{self.element(first)}"
        origin = first.but(index=(ZERO,) * len(first.index))
        return f"({self.value(has_any)} ? &{self.element(first)} : &{self.element(origin)})"

    def byte_strides(self, memlet: Memlet) -> list[str]:
        container = self.sdfg.containers[memlet.container]
        return [self.value(step * container.dtype.itemsize) for step in container.steps(memlet)]

    def hand_over(
        self, form: int, values: Sequence[tuple[Kind, Expr]], is_lent: bool = False
    ) -> None:
        """Print the values of a result or of a call to Python."""
        for k, (kind, value) in enumerate(values):
            with self.value_for_python(k, kind, value):
                if isinstance(value, Memlet) and kind in (Kind.ARRAY, Kind.READ_ONLY):
                    self.hand_over_memory(value, is_lent)
        self.line(f"call->form = {form}, call->count = {len(values)};")

    @contextmanager
    def value_for_python(self, position: int, kind: Kind, value: Expr) -> Iterator[None]:
        """Fill in `out`, a `df_value`, but for the memory of an array, which the caller adds."""
        with self.block(""):
            self.line(f"df_value *out = call->values + {position};")
            self.line(f"out->kind = {KIND_NAMES[kind]}, out->type = {value.dtype.num};")
            if kind in (Kind.NUMPY, Kind.PYTHON):
                element = self.element_type(Container("", value.dtype))
                self.line(f"{element} value = {self.spell.packed(self.value(value), value.dtype)};")
                self.line("__builtin_memcpy(out->bytes, &value, sizeof value);")
            else:
                assert isinstance(value, Memlet)
                self.line(f"out->rank = {len(value.shape)};")
                for axis, stride in enumerate(self.byte_strides(value)):
                    extent = self.value(value.shape[axis])
                    self.line(f"out->shape[{axis}] = {extent}, out->strides[{axis}] = {stride};")
            yield

    def hand_over_memory(self, array: Memlet, is_lent: bool) -> None:
        if is_variable(self.sdfg.containers[array.container]):
            self.line("out->kind = DF_VARIABLE;")
        else:
            take = "df_retain" if is_lent else "df_hand_over"
            self.line(f"out->owner = {take}({self.owners[array.container]});")
        self.line(f"out->data = {self.address(array)};")

    def matmul(self, output: Memlet, left: Memlet, right: Memlet) -> tuple[str, str]:
        """The function that multiplies them, and its arguments after the call."""
        function, layout = self.matmul_layout(output, left, right)
        addresses = ", ".join(f"(char *){self.address(x)}" for x in (left, right, output))
        return function, f"(char *[]){{{addresses}}}, {layout}"

    def matmul_layout(self, output: Memlet, left: Memlet, right: Memlet) -> tuple[str, str]:
        """The function that multiplies, and the extents and strides of them or of stacks."""
        dtype, matrices = output.dtype, (left, right, output)
        number = self.spell.type(dtype.type(0).real.dtype) + " _Complex" * (dtype.kind == "c")
        function = f"df_matmul_{tag(dtype)}"
        self.spell.definitions[function] = f"DF_MATMUL({function}, {number}, {dtype.num})"
        count = output.shape[0] if len(output.shape) == 3 else Index.of(1)
        extents = ", ".join(map(self.value, (count, *left.shape[-2:], right.shape[-1])))
        steps = [["0", *self.byte_strides(matrix)][-3:] for matrix in matrices]
        strides = ", ".join([*(own[0] for own in steps), *(x for own in steps for x in own[1:])])
        return function, f"(df_i64[]){{{extents}}}, (df_i64[]){{{strides}}}"

    def loops(self, scope: n.Scope, axes: tuple[n.Axis, ...]) -> None:
        if not axes or (period := self.periods.get(axes[0].name, 1)) == 1:
            return self.plain_loops(scope, axes)
        axis = axes[0]
        names = [f"{end} {axis.name}" for end in ("from", "to")]
        first, last = map(self.spell.name, names)
        self.line(f"df_i64 {first} = {self.value(axis.start)};")
        with self.strips(first, last, self.value(axis.stop), period * axis.step):
            part = n.Axis(axis.name, Index.of(names[0]), Index.of(names[1]), axis.step)
            self.plain_loops(scope, (part, *axes[1:]))

    def plain_loops(self, scope: n.Scope, axes: tuple[n.Axis, ...]) -> None:
        """Print loops whose first needs no strips for polls, as vector code if it is to be."""
        if len(axes) == 1 and isinstance(scope, n.Map) and scope.schedule is n.Schedule.VECTOR:
            self.in_lanes(scope, axes[0])
        else:
            super().loops(scope, axes)

    @contextmanager
    def strips(self, first: str, last: str, stop: str, span: int) -> Iterator[None]:
        """Strip-mine a range, and poll before each strip, so that the inner loop need not."""
        with self.block(f"while ({first} {'<' if span > 0 else '>'} {stop})"):
            self.line("DF_POLL;")
            self.line(f"const df_i64 {last} = df_strip_end({first}, {stop}, {span});")
            yield
            self.line(f"{first} = {last};")

    def start_iteration(self, loop: str | n.Node) -> None:
        if self.periods.get(loop) == 1:
            self.line("DF_POLL;")

    def before_innermost(self, scope: n.Scope) -> None:
        if 1 < (trips := scope.axes[-1].size.constant or 0) <= _UNROLLED and _is_of_lanes(scope):
            self.line(f"#pragma GCC unroll {trips}")

    def in_lanes(self, node: n.Map, axis: n.Axis) -> None:
        """Print the last axis of a vectorised map as explicit vector code."""
        code = vector_code(self.sdfg, node, axis, self.register_bytes, self.names)
        with self.block(""), self.spell.calling_routines():
            VectorPrinter(self, self.names).block(legalized(code, self.register_bytes, self.names))

    def on_threads(self, node: n.Map) -> None:
        """Print the body as a function of a range of iterations, and run that on threads."""
        with self.function_body() as body:
            self.plan_outlining(node.body)
            self.iterate_over_range(node)
        variables = self.parameters_of(node, body)
        task, is_new = self.function_named("df_task", variables, body)
        if is_new:
            self.define_task(task, variables, body, self.outlined.isdisjoint(n.walk(node.body)))
        count = self.value(product(axis.safe_size for axis in node.axes))
        pays = self.value(at_most(THREADING_WORK, work(node)))
        values = ", ".join(["0", *variables])
        self.line(f"df_parallel(call, {task}, &(struct {task}){{{values}}}, {count}, {pays});")
        if node.errors or node.contains(n.Allocate, n.HostCall) or node in self.periods:
            self.line("if (call->failure) return;")

    def call_outlined(self, node: n.Node) -> None:
        """Print a nest as a function. The scalars that it writes are copied in and out."""
        written = (self.sdfg.containers[name] for name in sorted(node.writes - node.inner_names))
        scalars = {self.spell.name(x.name): self.element_type(x) for x in written if is_variable(x)}
        with self.function_body() as body:
            for name, kind in scalars.items():
                self.line(f"{kind} {name} = *{name}slot;")
            self.node(node)
            for name in scalars:
                self.line(f"*{name}slot = {name};")
        given = {x: kind for x, kind in self.parameters_of(node, body).items() if x not in scalars}
        variables = given | {f"{name}slot": f"{kind} *" for name, kind in scalars.items()}
        function, is_new = self.function_named("df_nest", variables, body)
        if is_new:
            parameters = ["df_call *call", *(kind + name for name, kind in variables.items())]
            head = f"DF_INTERNAL void {function}({', '.join(parameters)})"
            self.declarations.append(f"{head};")
            self.functions.append(Function("\n".join([f"{head} {{", *body, "}"]), True))
        self.line(f"{function}({', '.join(['call', *given, *(f'&{x}' for x in scalars)])});")
        self.line("if (call->failure) return;")

    @contextmanager
    def function_body(self) -> Iterator[list[str]]:
        """Collect the lines of another function."""
        outer = self.lines, self.depth, self.owners
        self.lines, self.depth, self.owners = [], 1, {}
        yield self.lines
        self.lines, self.depth, self.owners = outer

    def parameters_of(self, node: n.Node, body: list[str]) -> dict[str, str]:
        """The C types of the variables from outside a node, in the order of their first use."""
        containers, symbols = captured(self.sdfg, node)
        kinds = {self.spell.name(c.name): self.parameter_type(c, node) for c in containers}
        kinds |= {self.spell.name(s): f"{self.spell.type(t)} " for s, t in symbols.items()}
        used = _VARIABLE.findall(_without_comments(body))
        return {name: kinds[name] for name in used if name in kinds}

    def function_named(
        self, stem: str, variables: dict[str, str], body: list[str]
    ) -> tuple[str, bool]:
        """A name for a function, and whether it is new. Those equal up to renaming share one."""
        numbers: dict[str, int] = {}

        def numbered(match: re.Match[str]) -> str:
            return f"v{numbers.setdefault(match[0], len(numbers))}"

        declared = [kind + name for name, kind in variables.items()]
        text = _VARIABLE.sub(numbered, "\n".join([stem, *declared, *body]))
        is_new = text not in self._by_text
        return self._by_text.setdefault(text, f"{stem}{len(self._by_text)}"), is_new

    def parameter_type(self, container: Container, node: n.Node) -> str:
        if container.storage is Storage.HANDLE:
            return "df_handle "
        is_value = is_variable(container)
        return (
            f"{self.element_type(container)} " if is_value else self.pointer_type(container, node)
        )

    def iterate_over_range(self, node: n.Map) -> None:
        """Run the iterations from `begin` to `end` of a map, in row-major order."""
        self.open_pool(node.body)
        sizes = [axis.size for axis in node.axes]
        digits = self.unravel("begin", sizes)
        period = self.periods.get(node, 1)
        parts = self.strips("begin", "last", "end", period) if period > 1 else nullcontext()
        with parts, self.block(f"for (; begin < {'last' if period > 1 else 'end'}; begin++)"):
            self.start_iteration(node)
            self.define_axes(node.axes, digits)
            self.region(node.body)
            carry = f"{digits[0]}++;"
            for digit, size in zip(digits[1:], sizes[1:], strict=True):
                carry = f"if (++{digit} == {self.value(size)}) {{ {digit} = 0; {carry} }}"
            self.line(carry)

    def define_task(
        self, task: str, variables: dict[str, str], body: list[str], is_demanding: bool
    ) -> None:
        """Define a task as an inner function, whose parameters can be `restrict`, and a wrapper."""
        declared = [kind + name for name, kind in variables.items()]
        fields = _joined(text.replace("restrict ", "") for text in ["char none", *declared])
        self.declarations += [f"struct {task} {{ {fields} }};", f"DF_INTERNAL df_task {task};"]
        parameters = ", ".join(["df_call *call", "df_i64 begin", "df_i64 end", *declared])
        given = ", ".join(["call", "begin", "end", *(f"from->{name}" for name in variables)])
        wrapper = f"void {task}(df_call *call, const void *captured, df_i64 begin, df_i64 end)"
        lines = [
            f"static inline void {task}_run({parameters}) {{",
            *body,
            "}",
            f"DF_INTERNAL {wrapper} {{",
            f"    const struct {task} *from = captured;",
            f"    {task}_run({given});",
            "}",
        ]
        self.functions.append(Function("\n".join(lines), is_demanding))


def _without_comments(lines: list[str]) -> str:
    return "\n".join(line for line in lines if not line.lstrip().startswith(("/*", "//")))


def _is_of_lanes(scope: n.Scope) -> bool:
    """Whether it repeats a few whole vectors, which can stay in registers once it is unrolled."""
    match scope.body:
        case (*lets, n.Map((axis,), (_,), n.Schedule.VECTOR)):
            return bool(axis.size.constant) and all(isinstance(let, n.Let) for let in lets)
    return False


def _joined(declarations: Iterable[str]) -> str:
    return " ".join(f"{declaration};" for declaration in declarations)

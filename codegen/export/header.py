"""Generates program.h, which declares and documents the exported function."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from dataflow.analysis.aliases import memory_of
from dataflow.codegen.c.expressions import DType
from dataflow.codegen.c.sources import packaged
from dataflow.codegen.export.device_interface import DeviceInterface
from dataflow.codegen.export.interface import Interface
from dataflow.codegen.export.items import Form, Item, c_type, element_type
from dataflow.codegen.export.text import comment, paragraph, prototype
from dataflow.ir.names import stem
from dataflow.ir.pytree import Group, Static, Structure
from dataflow.ir.signature import Parameter

_PLACES = {
    "cpu": "It runs on the CPU, with as many threads as OpenMP gives it.",
    "opencl": "`{0}_run` takes arrays in the host's memory. It runs on the first usable OpenCL "
    "device, GPUs first, whose name or platform holds the environment's DATAFLOW_OPENCL_DEVICE. "
    "`{0}_run_on_device` takes your own queue and buffers.",
    "cuda": "It runs on the current CUDA device. `{0}_run` takes arrays in the host's memory, and "
    "`{0}_run_on_device` in the device's.",
}
_ON_DEVICE = {
    "opencl": "`queue` is an in-order cl_command_queue. Each `memory` is a cl_mem of its context, "
    "and `offset` counts the elements before the array's first.",
    "cuda": "`stream` is a cudaStream_t of the current device, which must be able to address each "
    "array's `data`.",
}


def header(interface: Interface, target: str) -> str:
    """Return the text of program.h."""
    name, where = interface.name, _PLACES[target].format(interface.name)
    lines = [
        *paragraph(
            f"The Python function `{interface.sdfg.name}`, exported by dataflow. {where} "
            "Several threads may call it at once."
        ),
        f"#ifndef DF_{name}_INCLUDED\n#define DF_{name}_INCLUDED\n",
        packaged("export/runtime/types.h"),
        *_array_types(interface),
        '#ifdef __cplusplus\nextern "C" {\n#endif\n',
        *(_callbacks(interface) if interface.callbacks else ()),
        *(_result(interface) if interface.has_result else ()),
        *_run(interface),
        *(_on_device(DeviceInterface(interface, target)) if target != "cpu" else ()),
        "#ifdef __cplusplus\n}\n#endif\n#endif\n",
    ]
    return "\n".join(lines)


def _array_types(interface: Interface) -> Iterator[str]:
    """Yield a struct definition for each dtype and rank of array in the interface."""
    forms = [*interface.forms.values(), *interface.callbacks.values()]
    for dtype, rank in _array_kinds(interface, forms):
        if rank:
            yield from _array_type(
                c_type(dtype, rank).strip(), [f"{element_type(dtype)} *data"], rank
            )


def _array_kinds(interface: Interface, forms: list[Form]) -> list[tuple[DType, int]]:
    """List each dtype and rank of the arrays among the parameters and in some forms."""
    arrays = [x.array for form in forms for x in form.items + form.outputs if x.is_array]
    kinds = [(p.dtype, len(p.sizes)) for p in interface.parameters if p.is_array]
    return list(dict.fromkeys(kinds + [(x.dtype, len(x.shape)) for x in arrays]))


def _array_type(name: str, location: list[str], rank: int) -> Iterator[str]:
    """Yield the definition of an array's struct, which other exports may have too."""
    fields = [*location, f"int64_t shape[{rank}], strides[{rank}]"] if rank else location
    yield f"#ifndef {name.upper()}\n#define {name.upper()}"
    yield f"typedef struct {{ {'; '.join(fields)}; }} {name};"
    yield "#endif\n"


def _callbacks(interface: Interface) -> Iterator[str]:
    """Yield the struct of callback function pointers."""
    yield from paragraph(
        "The functions that the program calls, in program order and on the calling thread. Each "
        "must be set. It returns 0, or nonzero to end the run with DF_CALLBACK_ERROR. Its "
        "arrays belong to the program, and last until it returns. Its results go in out0, out1, ..."
    )
    yield "typedef struct {\n    void *context;  // yours: each function gets it first"
    for name, form in interface.callbacks.items():
        yield from (f"    {line}" for line in _explained(form, "Its arguments in Python: "))
        yield f"    int (*{name})({', '.join(form.callback_parameters)});"
    yield f"}} {interface.name}_callbacks;\n"


def _explained(form: Form, label: str) -> Iterator[str]:
    """Yield comments with a form's source line and its Python structure."""
    if form.source:
        yield comment(str(form.source))
    yield comment(label + form.sketch)


def _result(interface: Interface) -> Iterator[str]:
    """Yield the result struct and the prototype of `<name>_free`."""
    name, has_forms = interface.name, len(interface.forms) > 1
    yield "// What the function returns. You provide the struct, and the run fills it."
    for number, form in enumerate(interface.forms.values()):
        yield "//"
        yield from _explained(form, f"Form {number}: " if has_forms else "In Python: ")
    yield from _result_type(interface, "", lambda item: item.type)
    yield from paragraph(
        "Frees all that a run allocated for a result, and zeroes it. Never pass an array's data to "
        "free(): results may share memory, as in NumPy. Zeroed results and NULL are harmless."
    )
    yield f"void {name}_free({name}_result *result);\n"


def _result_type(
    interface: Interface, suffix: str, type_of: Callable[[Item], str]
) -> Iterator[str]:
    """Yield the result struct of the entry point whose name ends in `suffix`."""
    yield "typedef struct {"
    if len(interface.forms) > 1:
        yield "    int form;  // which of the above; the fields of the others are zero"
    for item in interface.fields.values():
        yield f"    {type_of(item)}{item.name};  {_ownership(interface, item, suffix)}".rstrip()
    if interface.owners:
        yield f"    void *owners[{interface.owners}];  // private"
    yield f"}} {interface.name}_result{suffix};\n"


def _ownership(interface: Interface, field: Item, suffix: str) -> str:
    """Return a comment that says who owns the memory of a result field."""
    if not field.is_array:
        return "// static: do not free" if isinstance(field.value, str) else ""
    items = (x for form in interface.returns.values() for x in form.items if x.name == field.name)
    held = memory_of(interface.sdfg, frozenset(x.array.container for x in items))
    groups = {span.name: members for members, span, _ in interface.shared}
    groups |= {p.name: [p] for p in interface.parameters}
    given = [interface.spell.name(p.name) for name in sorted(held) for p in groups.get(name, ())]
    choices = []
    if given:
        choices.append(f"a view of your {' or '.join(given)}, valid as long as that")
    is_global, name = any(p.name in held for p in interface.embedded), interface.name
    if is_global and not suffix:
        choices.append("a view of a static array")
    if held & interface.sdfg.declarations.keys() or (is_global and suffix):
        choices.append(f"allocated by {name}_run{suffix}, freed by {name}_free{suffix}")
    return comment("; or ".join(choices))


def _run(interface: Interface) -> Iterator[str]:
    """Yield the documentation and the prototype of `<name>_run`."""
    signature, name = interface.sdfg.signature, interface.name
    yield from paragraph(
        f"Runs `{interface.sdfg.name}`. The arguments stay yours: it neither keeps nor frees them."
    )
    yield "//"
    rows = [(interface.spell.name(p.name), _usage(interface, p)) for p in interface.parameters]
    if interface.callbacks:
        rows.append(("callbacks", "see above"))
    if interface.has_result:
        rows.append(("result", f"overwritten; pass it to {name}_free afterwards"))
    rows.append(("error", "receives the status and a message; may be NULL"))
    width = max(len(label) for label, _ in rows)
    yield from (comment(f"  {label:{width}}  {usage}") for label, usage in rows)
    needs = [guard.needs for guard in signature.guards]
    names = [stem(p.name) for p in signature.parameters]
    needs += [f"{' and '.join(names[k] for k in group)} to overlap" for group in signature.shared]
    if signature.disjoint_pairs():
        besides = " besides" if signature.shared else ""
        needs.append(f"an array that is written to overlap no other{besides}")
    fixed = list(_static_arguments(signature.structure, ""))
    for title, lines in (
        ("It returns DF_BAD_ARGUMENTS at once unless these hold. It needs:", needs),
        ("These arguments of the Python function are built in:", fixed),
    ):
        if lines:
            yield f"//\n// {title}"
            yield from (text for line in dict.fromkeys(lines) for text in paragraph(line, "  "))
    yield "//"
    yield from paragraph(
        "After any status but DF_OK there is nothing to free, and arguments may be partly updated."
    )
    yield prototype(f"df_status {name}_run", interface.declared()) + ";\n"


def _on_device(on_device: DeviceInterface) -> Iterator[str]:
    """Yield the types, the documentation and the prototypes for arrays on the device."""
    interface, name, queue = on_device.interface, on_device.interface.name, on_device.queue
    yield "".join(f"{handle};\n" for handle in on_device.handles)
    for dtype, rank in _array_kinds(interface, list(interface.forms.values())):
        location = [kind + field for field, kind in on_device.location_fields(dtype).items()]
        yield from _array_type(on_device.array_type(dtype, rank), location, rank)
    if interface.has_result:
        yield comment(f"Like {name}_result, but its arrays are on the device.")
        yield from _result_type(interface, "_on_device", on_device.field_type)
        work = "on `stream`" if on_device.target == "cuda" else "that uses them"
        yield from paragraph(
            f"Frees a result's arrays after the queued work {work}, and zeroes it."
        )
        yield f"{on_device.free_prototype()};\n"
    yield from paragraph(
        f"Like {name}_run, on arrays that stay on the device. {_ON_DEVICE[on_device.target]} It "
        f"puts its work on the {queue}, and waits only where the host needs a value. So work may "
        "be left when it returns, whatever the status. Callbacks get copies on the host."
    )
    yield prototype(f"df_status {name}_run_on_device", on_device.declared()) + ";\n"


def _usage(interface: Interface, parameter: Parameter) -> str:
    """Describe how the program uses a parameter."""
    if not parameter.is_array:
        python = interface.sdfg.signature.python.parameters.get(parameter.name)
        if python and type(python.default) in (int, float, complex):
            return f"a number; in Python {python.default!r} by default"
        return "a number"
    usage = "read and written" if parameter.written else "only read"
    if parameter in interface.globals:
        shape = interface.globals[parameter].shape
        usage += f"; the global array `{stem(parameter.name)}`, of the shape {shape}"
    return usage


def _static_arguments(part: Structure, path: str) -> Iterator[str]:
    """Yield `name = value` for each argument that is a compile-time constant."""
    if isinstance(part, Group):
        for key, item in zip(part.keys, part.items, strict=True):
            yield from _static_arguments(item, f"{path}[{key!r}]" if path else key)
    elif isinstance(part, Static):
        value = part.value
        if value is None or isinstance(value, str | int):
            yield f"{path} = {value!r}"
        else:  # its repr may contain an address
            yield f"{path} = {getattr(value, '__name__', type(value).__name__)}"

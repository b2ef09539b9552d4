"""main.c: one call, on made-up arguments that meet the guards."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from dataflow.codegen.c.expressions import stored
from dataflow.codegen.export.interface import Interface
from dataflow.codegen.export.items import Item, element_type, parameter_type
from dataflow.codegen.export.samples import sample_symbols
from dataflow.codegen.export.text import braces, prototype
from dataflow.ir.signature import Parameter


def example_source(interface: Interface) -> str:
    name, spell = interface.name, interface.spell
    symbols = sample_symbols(interface)
    lines = [
        f"// Calls {name}_run once, on made-up arguments. Copy this file, and put in your own.",
        "#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n",
        '#include "program.h"\n',
        *_callbacks(interface),
        "int main(void) {",
    ]
    body, given, owned = list[str](), [], []
    groups = [([p], p, [""]) for p in interface.parameters if p.is_array]
    shared = [
        (members, span, [x.name for x in offsets]) for members, span, offsets in interface.shared
    ]
    members_of_shared = {p for members, _, _ in shared for p in members}
    for members, owner, offsets in shared + [x for x in groups if x[1] not in members_of_shared]:
        owned.append(memory := f"{spell.name(owner.name)}memory")
        body += _arrays(interface, memory, dict(zip(members, offsets, strict=True)), symbols)
    for parameter in interface.parameters:
        given.append(own := spell.name(parameter.name))
        if not parameter.is_array:
            value = symbols[parameter.name].view(stored(parameter.dtype)).item()
            text = braces((value.real, value.imag)) if type(value) is complex else repr(value + 0)
            body.append(f"const {parameter_type(parameter)}{own} = {text};")
    if interface.callbacks:
        pointers = braces(f".{x} = on_{x}" for x in interface.callbacks)
        body.append(f"const {name}_callbacks callbacks = {pointers};")
    given += ["&callbacks"] * bool(interface.callbacks) + ["&result"] * interface.has_result
    body += ["", *[f"{name}_result result;"] * interface.has_result, "df_error error;"]
    body.append(f"const df_status status = {name}_run({', '.join([*given, '&error'])});")
    body += ["if (status == DF_OK) {", f'    puts("{name}_run succeeded");']
    body += [f"    {_shown(item, 'result.')}" for item in interface.fields.values()]
    body += [f"    {name}_free(&result);"] * interface.has_result
    body += ["} else {", '    fprintf(stderr, "%s\\n", error.message);', "}"]
    body += [*(f"free({memory});" for memory in owned), "return status != DF_OK;"]
    return "\n".join([*lines, *(f"    {line}".rstrip() for line in body), "}", ""])


def _arrays(
    interface: Interface, memory: str, offsets: dict[Parameter, str], symbols: dict[str, Any]
) -> Iterator[str]:
    """Some arrays in one piece of memory. Integers are zero, which any index may be."""
    dtype, size, declared = next(iter(offsets)).dtype, 1, []
    for array, offset in offsets.items():
        shape, strides = ([int(symbols[x]) for x in xs] for xs in (array.sizes, array.strides))
        reach = [max(extent - 1, 0) * stride for extent, stride in zip(shape, strides, strict=True)]
        start = max(int(symbols.get(offset, 0)), -sum(min(r, 0) for r in reach))
        size = max(size, start + 1 + sum(max(r, 0) for r in reach))
        data = f"{memory} + {start}" if start else memory
        value = braces(
            [f".data = {data}", f".shape = {braces(shape)}", f".strides = {braces(strides)}"]
        )
        own = interface.spell.name(array.name)
        declared.append(f"{parameter_type(array)}{own} = {value if shape else data};")
    yield f"{element_type(dtype)} *{memory} = calloc({size}, sizeof *{memory});"
    yield f"if (!{memory}) return 1;"
    if dtype.char in "fdFD":
        element = f"{memory}[k]" + ".re" * (dtype.kind == "c")
        yield f"for (int64_t k = 0; k < {size}; k++) {element} = (1 + k * k % 97) / 97.0;"
    yield from declared


def _callbacks(interface: Interface) -> Iterator[str]:
    for name, form in interface.callbacks.items():
        given = ["void *context", *(x.type + x.name for x in form.items + form.outputs)]
        yield prototype(f"static int on_{name}", given) + " {"
        yield f'    (void)context;\n    puts("{name} is called");'
        yield from (f"    {_shown(item, '')}" for item in form.items)
        for item in form.outputs:  # each is packed
            rank, data = len(item.array.shape), item.name + ".data" * bool(item.array.shape)
            size = "".join(f" * {item.name}.shape[{k}]" for k in range(rank))
            yield f"    memset({data}, 0, sizeof *{data}{size});"
        yield "    return 0;\n}\n"


def _shown(item: Item, holder: str) -> str:
    own = holder + item.name
    if isinstance(item.value, str):
        return f'printf("  {item.name} = %s\\n", {own} ? {own} : "");'
    if item.is_array and (rank := len(item.array.shape)):
        extents = ", ".join(f"(long long){own}.shape[{k}]" for k in range(rank))
        return (
            f'printf("  {item.name} has the shape ({", ".join(["%lld"] * rank)})\\n", {extents});'
        )
    if item.is_array:
        return f'printf("  {item.name} is at %p\\n", (void *){own});'
    if item.value.dtype.kind == "c":
        return f'printf("  {item.name} = %g%+gj\\n", {own}.re, {own}.im);'
    return f'printf("  {item.name} = %g\\n", (double){own});'

"""Generates main.c, which makes one call on sample arguments that satisfy the guards."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from dataflow.codegen.c.expressions import stored
from dataflow.codegen.c.printer import braces
from dataflow.codegen.export.interface import Interface
from dataflow.codegen.export.items import Item, element_type, parameter_type
from dataflow.codegen.export.samples import sample_symbols
from dataflow.codegen.export.text import literal, prototype
from dataflow.ir.signature import Parameter


def example_source(interface: Interface) -> str:
    """Return the text of main.c."""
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
    groups = [
        (members, span, [x.name for x in offsets]) for members, span, offsets in interface.shared
    ]
    overlapping = {p for members, _, _ in groups for p in members}
    groups += [([p], p, [""]) for p in interface.parameters if p.is_array and p not in overlapping]
    for members, owner, offsets in groups:
        owned.append(memory := f"{spell.name(owner.name)}memory")
        body += _arrays(interface, memory, dict(zip(members, offsets, strict=True)), symbols)
    for parameter in interface.parameters:
        given.append(own := spell.name(parameter.name))
        if not parameter.is_array:
            text = literal(symbols[parameter.name].view(stored(parameter.dtype)))
            body.append(f"const {parameter_type(parameter)}{own} = {text};")
    if interface.callbacks:
        pointers = braces(f".{x} = on_{x}" for x in interface.callbacks)
        body.append(f"const {name}_callbacks callbacks = {pointers};")
        given.append("&callbacks")
    body.append("")
    if interface.has_result:
        given.append("&result")
        body.append(f"{name}_result result;")
    body.append("df_error error;")
    body.append(f"const df_status status = {name}_run({', '.join([*given, '&error'])});")
    body += ["if (status == DF_OK) {", f'    puts("{name}_run succeeded");']
    body += [f"    {_print_statement(item, 'result.')}" for item in interface.fields.values()]
    if interface.has_result:
        body.append(f"    {name}_free(&result);")
    body += ["} else {", '    fprintf(stderr, "%s\\n", error.message);', "}"]
    body += [*(f"free({memory});" for memory in owned), "return status != DF_OK;"]
    return "\n".join([*lines, *(f"    {line}".rstrip() for line in body), "}", ""])


def _arrays(
    interface: Interface, memory: str, offsets: dict[Parameter, str], symbols: dict[str, Any]
) -> Iterator[str]:
    """Yield the declarations of arrays that share one allocation.

    Integer arrays are filled with zeros, which are valid if they are used as indices.
    """
    dtype, size, declared = next(iter(offsets)).dtype, 1, []
    for array, offset in offsets.items():
        shape, strides = ([int(symbols[x]) for x in xs] for xs in (array.sizes, array.strides))
        spans = [max(extent - 1, 0) * stride for extent, stride in zip(shape, strides, strict=True)]
        start = max(int(symbols.get(offset, 0)), -sum(min(r, 0) for r in spans))
        size = max(size, start + 1 + sum(max(r, 0) for r in spans))
        data = f"{memory} + {start}" if start else memory
        value = braces(
            [f".data = {data}", f".shape = {braces(shape)}", f".strides = {braces(strides)}"]
        )
        own = interface.spell.name(array.name)
        declared.append(f"{parameter_type(array)}{own} = {value if shape else data};")
    yield f"{element_type(dtype)} *{memory} = calloc({size}, sizeof *{memory});"
    yield f"if (!{memory}) return 1;"
    if dtype.char in "fdFD":
        element = f"{memory}[k].re" if dtype.kind == "c" else f"{memory}[k]"
        yield f"for (int64_t k = 0; k < {size}; k++) {element} = (1 + k * k % 97) / 97.0;"
    yield from declared


def _callbacks(interface: Interface) -> Iterator[str]:
    """Yield a stub for each callback, which prints its arguments and zeroes its outputs."""
    for name, form in interface.callbacks.items():
        yield prototype(f"static int on_{name}", form.callback_parameters) + " {"
        yield f'    (void)context;\n    puts("{name} is called");'
        yield from (f"    {_print_statement(item, '')}" for item in form.items)
        for item in form.outputs:  # each is contiguous
            rank = len(item.array.shape)
            data = f"{item.name}.data" if rank else item.name
            size = "".join(f" * {item.name}.shape[{k}]" for k in range(rank))
            yield f"    memset({data}, 0, sizeof *{data}{size});"
        yield "    return 0;\n}\n"


def _print_statement(item: Item, holder: str) -> str:
    """Return a `printf` statement for an item. `holder` is the prefix of its name."""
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

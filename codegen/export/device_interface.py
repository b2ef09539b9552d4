"""The C interface of a GPU export's second entry point, whose arrays are on the device."""

from __future__ import annotations

from typing import NamedTuple

from dataflow.codegen.c.expressions import DType
from dataflow.codegen.export.interface import Interface
from dataflow.codegen.export.items import Item, element_type, parameter_type


class DeviceInterface(NamedTuple):
    """Spells the names and types of `<name>_run_on_device`.

    Handles are spelled as pointers to the structs that CUDA's and OpenCL's own types point to, so
    that program.h needs neither library's headers.
    """

    interface: Interface
    target: str

    @property
    def queue(self) -> str:
        """The name of the parameter that orders the work."""
        return "stream" if self.target == "cuda" else "queue"

    @property
    def handles(self) -> list[str]:
        """The incomplete types of the library's handles, first that of the queue."""
        if self.target == "cuda":
            return ["struct CUstream_st"]
        return ["struct _cl_command_queue", "struct _cl_mem"]

    @property
    def result_type(self) -> str:
        return f"{self.interface.name}_result_on_device"

    def array_type(self, dtype: DType, rank: int) -> str:
        return f"df_{self.target}_{dtype.name}_{rank}d"

    def location_fields(self, dtype: DType) -> dict[str, str]:
        """Return the type of each field that says where an array's first element is."""
        if self.target == "cuda":
            return {"data": f"{element_type(dtype)} *"}
        return {"memory": "struct _cl_mem *", "offset": "int64_t "}

    def field_type(self, item: Item) -> str:
        """Return the type of a result's field, ready to prefix its name."""
        if not item.is_array:
            return item.type
        return f"{self.array_type(item.array.dtype, len(item.array.shape))} "

    def declared(self) -> list[str]:
        """Return the parameter declarations of `<name>_run_on_device`."""
        interface, found = self.interface, [f"{self.handles[0]} *{self.queue}"]
        for p in interface.parameters:
            kind = f"{self.array_type(p.dtype, len(p.sizes))} " if p.is_array else parameter_type(p)
            found.append(kind + interface.spell.name(p.name))
        return [*found, *interface.passed_on(self.result_type), "df_error *error"]

    def free_prototype(self) -> str:
        """Return the prototype of `<name>_free_on_device`. Only CUDA frees in a stream's order."""
        stream = f"{self.handles[0]} *stream, " if self.target == "cuda" else ""
        return f"void {self.interface.name}_free_on_device({stream}{self.result_type} *result)"

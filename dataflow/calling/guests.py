"""The arguments of a CUDA call that belong to another library than CuPy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from dataflow.calling.device_arrays import DeviceArray
from dataflow.calling.tensors import TensorCall, is_tensor_class
from dataflow.errors import DeviceError


class Guests:
    """Orders one call among the work of those libraries, and converts its results.

    The session uses it only once the guards hold, so a version that does not fit costs no wait.
    """

    def __init__(
        self, cupy: Any, arrays: Mapping[int, DeviceArray], written: Sequence[bool]
    ) -> None:
        """`arrays` has all the device arguments, by position. `written` flags each position."""
        self.cuda, self.arrays, self.written = cupy.cuda, arrays, written
        self.tensors = {
            k: x.original for k, x in arrays.items() if is_tensor_class(type(x.original))
        }
        self.torch = TensorCall(cupy, list(self.tensors.values())) if self.tensors else None
        self.at_end = ExitStack()

    def enter(self) -> None:
        others = [array for k, array in self.arrays.items() if k not in self.tensors]
        if self.torch:
            of_cupy = self.cuda.get_current_stream()
            of_torch = self.at_end.enter_context(self.torch.current())
            if others:
                _follow(of_torch, of_cupy)
                self.at_end.callback(_follow, of_cupy, of_torch)
            for k, tensor in self.tensors.items():
                if self.written[k]:
                    self.torch.mark_written(tensor)
        # Any other library may read or free its array on a stream that is not known here.
        if any(array.array is not array.original for array in others):
            stream = self.cuda.get_current_stream()
            if stream.is_capturing():
                cause = (
                    "A call on arrays of neither CuPy nor PyTorch waits, so it cannot be captured."
                )
                raise DeviceError(cause, advice="Pass `cupy.asarray(x)`.")
            self.at_end.callback(stream.synchronize)
            for named in {array.stream for array in others} - {None}:
                self.cuda.runtime.streamSynchronize(named)

    def leave(self) -> None:
        self.at_end.close()

    def result(self, array: Any) -> Any:
        """Convert a CuPy array that the program returns. An argument comes back as given."""
        for argument in self.arrays.values():
            if array is argument.array:
                return argument.original
        return self.torch.result(array) if self.torch else array


def _follow(later: Any, earlier: Any) -> None:
    """Make one stream wait for the work on another. The host does not wait."""
    if later.ptr != earlier.ptr:
        later.wait_event(earlier.record())

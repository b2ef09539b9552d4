"""Repeats a call of a graph, or of its function, without lasting side effects."""

from __future__ import annotations

import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from dataflow.calling import arguments, device_arrays
from dataflow.errors import Refused
from dataflow.ir.names import stem
from dataflow.ir.signature import Signature
from dataflow.tools.compare import copied


class Trial:
    """The arguments of one call, checked against a graph's guards, for repeated runs."""

    def __init__(self, signature: Signature, args: Sequence[Any], kwargs: Mapping[str, Any]):
        self.python, self.call = signature.python, (args, kwargs)
        if device_arrays.described_by(leaves := arguments.leaves_for(signature, args, kwargs)):
            advice = "Pass NumPy arrays, and name the target."
            raise Refused("Arrays on a device cannot be copied for a trial run.", advice=advice)
        if arguments.distributed(args, kwargs):
            advice = "Pass NumPy arrays, with which a distributed graph runs as one rank."
            raise Refused("Distributed arrays cannot be copied for a trial run.", advice=advice)
        copies = arguments.leaves_for(signature, *copied(self.call))
        given = zip(
            signature.parameters,
            leaves[: len(leaves) - len(signature.captured)],
            copies,
            strict=False,
        )
        if any(p.written and np.may_share_memory(a, b) for p, a, b in given):
            cause = "A memmap, a subclass or a sparse matrix cannot be copied for a trial run."
            raise Refused(cause, advice="Pass plain arrays for those that are written.")
        self.symbols = arguments.bind(signature, arguments.realigned(leaves, signature.parameters))
        self.elements = sum(map(np.size, leaves))
        self.globals: dict[str, arguments.Array] = {}  # those that are written
        captured = zip(signature.parameters[::-1], signature.captured[::-1], strict=False)
        for parameter, array in captured:
            if parameter.written:
                is_taken = stem(parameter.name) in (*self.python.parameters, *self.globals)
                self.globals[parameter.name if is_taken else stem(parameter.name)] = array

    def run(self, function: Callable[..., Any]) -> dict[str, Any]:
        """Call a function, and return its result, arguments and written global arrays by name.

        The arguments are copies. The global arrays, and the random states of NumPy and Python, are
        restored afterwards.
        """
        args, kwargs = copied(self.call)
        before = [(array, array.copy()) for array in self.globals.values()]
        states = np.random.get_state(), random.getstate()
        try:
            result = function(*args, **kwargs)
            given = self.python.bind(*args, **kwargs).arguments
            if self.globals:  # a result may be a view of one
                result = copied(result)
            return {"the result": result, **given, **copied(self.globals)}
        finally:
            for array, contents in before:
                array[...] = contents
            np.random.set_state(states[0])
            random.setstate(states[1])

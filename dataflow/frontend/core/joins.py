"""Control-flow joins, which merge the values and the heap changes of several paths."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from dataflow.frontend.core.heap import Mutable, Outcome, Resized
from dataflow.frontend.core.join_storage import Planner
from dataflow.frontend.core.values import (
    NeedsStatic,
    RunTimeList,
    Value,
)
from dataflow.ir.pytree import members


def require_same_keys(samples: Mapping[Mutable, Sequence[Value]]) -> None:
    """Refuse lists and dicts whose keys differ between paths, or ask for a run-time list."""
    resized = {
        mutable: [item for contents in versions for item in contents]
        for mutable, versions in samples.items()
        if len({members(contents)[0] for contents in versions}) > 1
    }
    if sites := {mutable.site: items for mutable, items in resized.items() if mutable.site}:
        raise Resized(sites)
    if resized:
        cause = "Only a list made in the function may gain or lose items at run time."
        raise NeedsStatic(cause, advice="Give this value all its items before the loop or branch.")


class Join:
    """A slot for the paths' value, and one for each object on the heap that any of them changes.

    It must be planned with the heap as it was before the paths.
    """

    def __init__(self, planner: Planner, outcomes: Sequence[Outcome], name: str) -> None:
        self.heap = planner.emitter.heap
        self.before = {m: m.contents() for outcome in outcomes for m in outcome.changes}
        samples = {m: [self._contents(m, outcome) for outcome in outcomes] for m in self.before}
        require_same_keys(samples)
        self.slot = planner.slot([outcome.value for outcome in outcomes], name)
        exact = planner.but(numbers_vary=False)
        self.slots = {mutable: exact.slot(samples[mutable], name) for mutable in samples}

    def _contents(self, mutable: Mutable, outcome: Outcome) -> Value:
        return outcome.changes.get(mutable, self.before[mutable])

    def accepts(self, outcome: Outcome) -> bool:
        """Whether the planned slots can hold a path's outcome."""
        return (
            all(m in self.slots or isinstance(m.thing, RunTimeList) for m in outcome.changes)
            and self.slot.accepts(outcome.value)
            and all(slot.accepts(self._contents(m, outcome)) for m, slot in self.slots.items())
        )

    def store(self, outcome: Outcome) -> None:
        """Emit the stores at the end of one path."""
        self.slot.store(outcome.value)
        for mutable, slot in self.slots.items():
            slot.store(self._contents(mutable, outcome))
        for mutable in outcome.changes.keys() - self.slots.keys():
            self.heap.change(mutable.thing)  # it is in memory, but must not have been copied

    def load(self) -> Value:
        """Emit the loads after the join, update the heap, and return the merged value."""
        for mutable, slot in self.slots.items():
            self.heap.change(mutable.thing)
            mutable.fill(slot.load())
        return self.slot.load()

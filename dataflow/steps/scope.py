"""One run of an instrumented function, which asks at each open site what to do."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from dataflow.cache.global_guards import Unbound
from dataflow.steps.sites import Site

if TYPE_CHECKING:
    from dataflow.steps.plan import Plan

_IN_PYTHON, _RETURNED = 0, -1  # in the place of the number of the next statement
_NO_SITES = range(0)


class Scope:
    """The variables of one run, and what a part has left there for the next site."""

    __slots__ = ("_capture", "_declined", "_pending", "_plan", "_starts", "_value")

    def __init__(self, plan: Plan, capture: Any) -> None:
        """`capture` is a function whose closure holds the variables."""
        self._plan, self._capture = plan, capture
        self._value: Any = None
        self._pending: Site | None = None  # the head whose value a part has computed
        self._declined = _NO_SITES  # those inside a part whose work Python is doing
        self._starts: dict[int, float] = {}

    def run(self, number: int) -> int:
        """At a statement, run any part, and return the number of the statement after it."""
        site = self._plan.sites[number]
        if self._pending is not site.head:  # an interrupt has come between a part and its head
            self._pending = None
        if site.may_start and not self._pending and (following := self._run_part(site)):
            return following
        if site.is_timed:
            self._plan.visit(site)
            self._starts[number] = self._plan.account.clock()
        return _IN_PYTHON

    def done(self, number: int) -> None:
        """Account for a statement that Python has run."""
        if (start := self._starts.pop(number, None)) is not None:
            account = self._plan.account
            account.in_steps += (seconds := account.clock() - start)
            self._plan.sites[number].seconds += seconds

    def evaluate(self, number: int) -> bool:
        """At an expression, return whether a part has computed it, for `take`."""
        site = self._plan.sites[number]
        if self._pending is not site and not (site.may_start and self._run_part(site)):
            return False
        self._pending = None
        return True

    def take(self) -> Any:
        value, self._value = self._value, None
        return value

    def _run_part(self, site: Site) -> int:
        if self._declined is not _NO_SITES:
            if site.number in self._declined:
                return _IN_PYTHON
            self._declined = _NO_SITES
        part: Any = site.part
        cells = self._capture.__closure__
        if part is not None and part.versions:
            result = part.run(cells)
            if result is NotImplemented or part.has_handler:
                self._plan.review(site, part)
        else:
            part, result = self._plan.first_call(site, self._capture)
        if part is None:
            return _IN_PYTHON
        if result is NotImplemented:
            self._declined = range(site.number + 1, part.sites[-1].end)
            return _IN_PYTHON
        if part.returned is not None:
            self._value = result[part.returned]
            return _RETURNED
        if has_returned := type(result) is list:
            self._value = result.pop()
        elif part.head is not None:
            self._value, self._pending = result[-1], part.head
        for position, cell in part.outputs[: len(result)] if has_returned else part.outputs:
            if (value := result[position]) is not Unbound:  # else the part has left it alone
                cells[cell].cell_contents = value
        return _RETURNED if has_returned else part.following

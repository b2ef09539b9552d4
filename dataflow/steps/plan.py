"""A function's plan: which sites are still open, and what happens when a run reaches one.

A site is open while a part may start there, a call there may lead to one, or its time is being
measured. The function is instrumented again as sites close, so that those cost nothing. In a
function that has had no use for parts, code that no run has reached gets an uncommon trap instead.
"""

from __future__ import annotations

from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from dataflow.errors import Source, UnsupportedError
from dataflow.frontend.registry import Inlinable
from dataflow.frontend.source import syntax
from dataflow.steps.callees import Callees
from dataflow.steps.instrument import Hooks, instrumented
from dataflow.steps.partition import after_refusal, largest_part
from dataflow.steps.parts import Part, Shared
from dataflow.steps.scope import Scope
from dataflow.steps.sites import Heat, Site, SiteTable
from dataflow.support import concurrency

if TYPE_CHECKING:
    from dataflow.steps.stepper import Stepper

_PATIENCE = 16  # visits, after which a site that has not paid is closed
_CALLS = 256  # through a call site, after which it is closed unless it has led to a part
_RUNS = 64  # of a function without parts, after which what they have not reached is uncommon
_WORTH_TIMING = 1e-4  # seconds for each visit


class Plan:
    """The state of one function's sites, for one heat and one kind of caller."""

    def __init__(self, stepper: Stepper, function: FunctionType, heat: Heat, has_handler: bool):
        self.stepper, self.account = stepper, stepper.account
        self.code = self.original = function.__code__
        self.globals = function.__globals__
        self._device = None if (target := stepper.options[0]) == "cpu" else target
        self.sites: list[Site] = []
        self.open: list[bool] = []
        self.refusal: UnsupportedError | None = None  # why the function runs as it is
        self.is_productive = False  # it or a function that it calls has a compiled part
        self.callers: set[Plan] = set()
        self.adopted: WeakSet[FunctionType] = WeakSet()  # the inner functions that run its code
        self._is_inner = False  # so its calls do not pass through the stepper
        self._callees: dict[int, Callees] = {}
        # Those of the parts that have ever run. One stays open, since its value may be on its way.
        self._heads: set[Site | None] = set()
        self._entries, self._is_stale = 0, False
        self.is_settled = False  # its code stays as it is, until a site closes or a trap is reached
        self._lock = concurrency.lock()
        try:
            self.table = SiteTable(function, heat, has_handler)
            self.sites, self.open = self.table.sites, [True] * len(self.table.sites)
            self._shared = Shared(
                self.table, self.original, self.globals, self.account, *stepper.options
            )
            self.code = self._instrumented()
        except UnsupportedError as error:
            self.refusal = error.with_traceback(None)
        except (RecursionError, SyntaxError):  # as for too many nested blocks
            place = Source(self.original.co_filename, self.original.co_firstlineno)
            self.refusal = UnsupportedError("It is nested too deeply to be split.", place)

    def current_code(self) -> CodeType:
        """Return the code for a new run. It is made afresh ever less often, as sites close."""
        self._entries += 1
        may_get_traps = self._entries == _RUNS and not (self.is_productive or self.refusal)
        if may_get_traps or (self._is_stale and self._entries.bit_count() == 1):
            self._is_stale = False
            with self.account.compiling():
                self.code = self._instrumented()
            for function in list(self.adopted):
                function.__code__ = self.code
        self.is_settled = self._entries >= _RUNS and not self._is_stale
        return self.code

    def _instrumented(self) -> CodeType:
        is_open, traps = list(self.open), set()
        if self._entries >= _RUNS and not (self.is_productive or self._device):
            for site in self.sites:
                if site.is_timed and not site.visits and not self._follows_part(site, is_open):
                    traps.add(site.number)
                    is_open[site.number : site.end] = [False] * (site.end - site.number)
        adopts = self.is_productive or any(is_open)
        if not (adopts or traps):
            return self.original
        hooks = Hooks(is_open, traps, adopts, leaves=bool(self._device))
        return instrumented(self.table, self.original, hooks, self)

    @staticmethod
    def _follows_part(site: Site, is_open: list[bool]) -> bool:
        """Return whether a part may start before a statement, and so may compute its head."""
        earlier = site.block[: site.block.index(site)]
        return any(each.may_start and is_open[each.number] for each in earlier)

    def trap(self, number: int) -> None:
        """At a statement that was taken for uncommon, open its sites again for the next run."""
        if not self.sites[number].visits:
            self.sites[number].visits, self._entries = 1, 0
            self._invalidate_code()

    def _invalidate_code(self) -> None:
        self._is_stale, self.is_settled = True, False
        self.stepper.intercept_calls()

    def enter(self, capture: Any) -> Scope:
        if self._is_inner and not self.is_settled:
            self.current_code()
        if self._device:
            scopes = concurrency.import_whole("dataflow.steps.device_scope")
            return scopes.DeviceScope(self, capture, self._device)
        return Scope(self, capture)

    def adopt(self, function: FunctionType) -> FunctionType:
        """Give steps to an inner function, which any library may call."""
        plan = self.stepper.plan_of(function, Heat.HOT, True)
        if not plan.refusal:
            syntax.generated[function] = plan.table.definition, plan.table.file
            function.__code__ = plan.current_code()
            plan.adopted.add(function)
            plan._is_inner = True
            self._depend_on([plan])
        return function

    def callee(self, number: int, function: Any) -> Any:
        """Return what to call at a call site: the function, with steps if it is the user's."""
        if not self.open[number]:
            return function
        site = self.sites[number]
        if site.visits >= _CALLS:  # it has had its last review, and stays open
            return self._callees[number].stepped(function)
        if not (callees := self._callees.get(number)):
            callees = self._callees[number] = Callees(self.stepper, site.heat, site.has_handler)
        known, stepped = len(callees.plans), callees.stepped(function)
        site.visits += 1
        if not 0 < known == len(callees.plans) or site.visits == _CALLS:
            self._review_call(site, callees.plans, function)
        return stepped

    def _review_call(self, site: Site, callees: list[Plan], function: Any) -> None:
        """Note what a call site leads to, and close it if that has no parts."""
        if not self._depend_on(callees) and (not callees or site.visits >= _CALLS):
            # Through its decorator, each level of a recursion would take several frames.
            self.open[site.number] = isinstance(function, Inlinable)
            self._invalidate_code()

    def _depend_on(self, callees: list[Plan]) -> bool:
        """Note that some plans run because of this one, and return whether any has a part."""
        for callee in callees:
            callee.callers.add(self)
        if is_productive := any(callee.is_productive for callee in callees):
            self._mark_productive()
        return is_productive

    def _mark_productive(self) -> None:
        if not self.is_productive:
            self.is_productive = True
            for caller in list(self.callers):
                caller._mark_productive()

    def close_finished(self, *sites: Site) -> None:
        """Close those of some sites at which nothing is left to do."""
        heads = self._heads.union(x.part.head for x in self.sites if x.part and x.may_start)
        for site in () if self._device else sites:  # a DeviceScope must see every statement
            if self.open[site.number] and not (site.may_start or site.is_timed or site in heads):
                self.open[site.number] = False
                self._invalidate_code()

    def visit(self, site: Site) -> None:
        """Count a run of a statement by Python, and stop timing it if that would show."""
        site.visits += 1
        is_quick = site.seconds < _WORTH_TIMING * site.visits
        if site.visits > _PATIENCE and (is_quick or not self.is_productive):
            site.is_timed = False
            self.close_finished(site)

    def review(self, site: Site, part: Part) -> None:
        """Give up a part, and all the sites in it, if it has proved useless."""
        if part.takes_objects and part.refusal:  # paths will do better
            site.part, site.avoids_objects = None, True
        elif cause := part.why_useless():
            with self._lock:
                for each in (inside := self.table.within(*part.sites)):
                    each.may_start, each.reason = False, cause
                site.is_blocker = True
                self.close_finished(*inside)

    def first_call(self, site: Site, capture: Any) -> tuple[Part | None, Any]:
        """Compile and call the largest part that can start at a site. Give it and its result."""
        if site.heat is Heat.COLD and site.part and site.waits < _PATIENCE - 1:
            if not site.part.pays_once(capture):  # as at its last visit
                site.waits += 1
                return None, NotImplemented
        with self.account.compiling(), self._lock:
            return self._first_call(site, capture)

    def _first_call(self, site: Site, capture: Any) -> tuple[Part | None, Any]:
        """Try ever smaller parts, until one compiles."""
        part = site.part or largest_part(self._shared, site)
        try:
            while part and (site.heat is not Heat.COLD or part.pays_once(capture)):
                try:
                    part.outline(capture)
                except RecursionError:  # the program itself is deep in a recursion
                    break
                result = part.run(capture.__closure__)
                if part.versions:
                    return part, result
                if not part.refusal:  # it cannot run just now
                    break
                part = after_refusal(part)
            return None, NotImplemented
        finally:
            self._keep(site, part)

    def _keep(self, site: Site, part: Part | None) -> None:
        site.part = part
        if part and part.versions:
            site.reason, site.is_blocker = "", False
            self._heads.add(part.head)
            self._mark_productive()
        elif part:
            site.waits += 1
            site.may_start &= site.waits < _PATIENCE
        self.close_finished(*self.table.by_node.values())

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as a plan with no open site, since cloudpickle sends an inner function's code."""
        return _Closed, (len(self.open),)


class _Closed:
    """A plan under which a function runs in Python alone."""

    def __init__(self, count: int) -> None:
        self.open = [False] * count

    def enter(self, capture: Any) -> _Closed:
        return self

    def leave(self) -> None:
        pass

    def trap(self, number: int) -> None:
        pass

    def adopt(self, function: Any) -> Any:
        return function

    def callee(self, number: int, function: Any) -> Any:
        return function

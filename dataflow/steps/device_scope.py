"""A run for a GPU target, which keeps arrays on the device until a Python step may touch one."""

from __future__ import annotations

import ast
import builtins
from collections import ChainMap
from typing import TYPE_CHECKING, Any

from dataflow.calling.mirrors import Mirrors
from dataflow.steps.parts import usable_mirrors
from dataflow.steps.scope import Scope
from dataflow.steps.sites import Site
from dataflow.steps.touching import Clearance, has_signal_handler, is_scalar

if TYPE_CHECKING:
    from dataflow.steps.plan import Plan


class DeviceScope(Scope):
    """Every site stays open, so this is asked before Python runs any statement."""

    def __init__(self, plan: Plan, capture: Any, target: str) -> None:
        super().__init__(plan, capture)
        self._mirrors = Mirrors(target)
        names, cells = capture.__code__.co_freevars, capture.__closure__ or ()
        self._cells = dict(zip(names, cells, strict=True))
        self._has_signal_handler = has_signal_handler()
        self._statement: Site | None = None  # that Python is running, if it is cleared

    def run(self, number: int) -> int:
        self._statement, site = None, self._plan.sites[number]
        if following := super().run(number):
            self._before_next_turn(site)
        elif self._flush_unless_cleared(site):
            self._statement = site
            if isinstance(site.node, ast.Continue):  # after which no `done` comes
                self._before_next_turn(site)
        return following

    def done(self, number: int) -> None:
        super().done(number)
        self._before_next_turn(self._plan.sites[number])

    def evaluate(self, number: int) -> bool:
        site = self._plan.sites[number]
        is_relied_on = _has_part(site)
        if not (is_computed := super().evaluate(number)):
            if is_relied_on:
                self._mirrors.flush()
        elif not self._may_hand_over(site):
            self._mirrors.flush()
        return is_computed

    def leave(self) -> None:
        self._mirrors.flush()

    def _may_hand_over(self, site: Site) -> bool:
        """Return whether the value of an expression can go to its statement without a flush."""
        statement = self._statement
        if not (statement and statement.number < site.number < statement.end):
            return False
        if is_scalar(self._value):
            return True
        if not (isinstance(statement.node, ast.Assign) and statement.head is site):
            return False
        if not isinstance(statement.node.targets[0], ast.Name):  # another thread may see it there
            self._mirrors.update_host()
        return True

    def _run_part(self, site: Site) -> int:
        if is_watched := site.has_handler or self._has_signal_handler:
            self._mirrors.flush()
        token = usable_mirrors.set(None if is_watched else self._mirrors)
        try:
            return super()._run_part(site)
        finally:
            usable_mirrors.reset(token)

    def _flush_unless_cleared(self, site: Site, is_repeated: bool = False) -> bool:
        inside = self._plan.table.within(site)
        compiled = {x.node for x in inside if x is self._pending or _has_part(x)}
        if not (is_cleared := Clearance(self._variable, compiled).clears(site.node, is_repeated)):
            self._mirrors.flush()
        return is_cleared

    def _before_next_turn(self, site: Site) -> None:
        """Flush for the loops around a site, whose next turn starts without asking."""
        for loop in () if self._mirrors.are_none else site.loops:
            self._flush_unless_cleared(loop, is_repeated=True)

    def _variable(self, name: str) -> Any:
        if name in self._cells:
            return self._cells[name].cell_contents
        return ChainMap(self._plan.globals, vars(builtins))[name]


def _has_part(site: Site) -> bool:
    return bool(site.part and site.part.versions)

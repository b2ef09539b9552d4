"""Finds the largest part that starts at a site, by compiling and cutting at each blocker."""

from __future__ import annotations

import ast
from itertools import takewhile

from dataflow.errors import Source, UnsupportedError
from dataflow.steps import profitability
from dataflow.steps.parts import Part, Shared, Unprofitable
from dataflow.steps.sites import Site, SiteTable


def largest_part(shared: Shared, site: Site, most: int | None = None) -> Part | None:
    """Take the code from a site up to the next known blocker, or at `most` some statements."""
    statements: list[Site] = []
    head: Site | None = site
    if isinstance(site.node, ast.stmt):
        later = site.block[site.block.index(site) :]
        statements = list(takewhile(lambda each: each is site or not each.reason, later))[:most]
        head = next((each.head for each in later[len(statements) :]), None)
        head = head if head and head.may_start and not head.reason else None
    code = [each.node for each in (*statements, head) if each]
    if site.may_start and profitability.may_pay(code):
        return Part(shared, statements, head)
    site.may_start = False
    return None


def after_refusal(part: Part) -> Part | None:
    """Record what a new part's refusal shows, and return a smaller part to try, if there is one."""
    table, error, first = part.shared.table, part.refusal, part.sites[0]
    assert error
    if isinstance(error, Unprofitable):
        for site in part.sites:
            _give_up(table, site)
        return None
    if not _record_blocker(table, part, error):
        if part.takes_objects:
            for site in part.sites:
                site.avoids_objects = True
        elif len(part.statements) > 1:
            return largest_part(part.shared, first, len(part.statements) // 2)
        else:
            last = part.sites[-1]
            last.may_start, last.reason, last.is_blocker = False, error.cause, True
    return largest_part(part.shared, first, len(part.statements))


def _give_up(table: SiteTable, site: Site) -> None:
    """Start no part at a site or in its expressions. A block inside it may yet prove to pay."""
    site.may_start = site.is_blocker = False
    for each in takewhile(lambda x: isinstance(x.node, ast.expr), table.within(site)[1:]):
        each.may_start = False


def _record_blocker(table: SiteTable, part: Part, error: UnsupportedError) -> bool:
    """Note an error at each of a part's sites that holds its place. Return False if none does.

    Parts then end before those sites. One that comes later, or lies in a block, may still start a
    part of its own, since what was a run-time value here may be a constant there.
    """
    sites = table.within(*part.sites)
    for source in filter(None, [*error.calls[::-1], error.source]):
        if holders := [site for site in sites if _holds(table, site, source)]:
            statements = [site for site in holders if isinstance(site.node, ast.stmt)]
            is_final = statements in ([], part.sites[:1])
            for site in holders:
                site.reason, site.is_blocker = error.cause, [site] == statements[-1:]
                site.may_start &= not is_final and site is not part.sites[0]
            return True
    return False


def _holds(table: SiteTable, site: Site, source: Source) -> bool:
    node = site.node
    if source.file != table.file.name or not node.lineno <= source.line <= (node.end_lineno or 0):
        return False
    inner = (x for x in ast.walk(node) if isinstance(x, ast.expr | ast.stmt))
    return any(x.lineno == source.line and table.file.source(x) == source for x in inner)

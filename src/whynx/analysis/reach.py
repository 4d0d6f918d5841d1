"""Which parts of an analysis every run goes through."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from whynx.interpreter import Body, Scope


def certain_scopes(scope: Scope) -> Iterator[Scope]:
    """The scope, its function calls and its branches that are sure to be taken. A loop may make no trip."""
    yield scope
    branches = Counter(caller for caller, _ in scope.children)
    for (caller, _), child in scope.children.items():
        is_call = isinstance(scope.body.step(caller).action, Body)
        if is_call or (caller.op_type == "If" and branches[caller] == 1):
            yield from certain_scopes(child)

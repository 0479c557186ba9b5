"""Trainium's thread scopes."""

from tirx.ir import thread_scope

thread_scope.register_hierarchy("trn", {"kernel": -1, "thread": 0})


def ThreadScope(name: object) -> thread_scope.ThreadScope:
    """The Trainium scope with this name, qualified name or tag."""
    return thread_scope.scope_of("trn", name)

"""CUDA's thread scopes."""

from tirx.ir import thread_scope

thread_scope.register_hierarchy(
    "cuda", {"kernel": -1, "cluster": 0, "cta": 1, "warpgroup": 2, "warp": 3, "thread": 4}
)


def ThreadScope(name: object) -> thread_scope.ThreadScope:
    """The CUDA scope with this name, qualified name or tag."""
    return thread_scope.scope_of("cuda", name)

"""Thread scopes. Each backend has its own, as `tirx.backend.cuda.thread_scope` does."""

from tirx.ir.thread_scope import ThreadScope, register_hierarchy

__all__ = ["ThreadScope", "register_hierarchy"]

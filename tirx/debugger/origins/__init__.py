"""Where a value came from: the store that wrote it, what went into that, and so on back."""

from tirx.debugger.origins.tree import Origin, Origins

__all__ = ["Origin", "Origins"]

"""The explorer: one data model, shown by one web view or in the terminal."""

from tirx.view.explorer import Explorer, explore

__all__ = ["Explorer", "explore"]

"""Inline PTX. One table entry drives call checking and the generated helper."""

from tirx.backend.cuda.ptx.forms import Form, resolve

__all__ = ["Form", "resolve"]

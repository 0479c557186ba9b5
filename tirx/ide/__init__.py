"""Answers for editors and for `tirx check`, as plain data. Nothing here knows of LSP."""

from tirx.ide.static import has_tvmscript, static_diagnostics
from tirx.ide.supervisor import Document, Supervisor

__all__ = ["Document", "Supervisor", "has_tvmscript", "static_diagnostics"]

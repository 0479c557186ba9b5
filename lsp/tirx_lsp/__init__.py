"""The language server: protocol glue over `tirx.ide`, with no compiler logic."""

from tirx_lsp.server import serve

__all__ = ["serve"]

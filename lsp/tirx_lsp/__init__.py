"""The language server: protocol glue over `tirx.ide`, with no compiler logic."""

import sys
from typing import Any

__all__ = ["jupyter_spec", "serve"]


def serve(*, trusted: bool) -> None:
    """Serve on standard input and output. Unless a folder is trusted, none of its code is run."""
    from tirx_lsp import exploring, features, lifecycle
    from tirx_lsp.server import Server

    server = Server(trusted)
    for part in (lifecycle, features, exploring):
        part.register(server)
    try:
        server.start_io()
    finally:
        server.close()


def jupyter_spec(manager: object) -> dict[str, Any]:
    """How jupyterlab-lsp starts the server. It asks for trust: opening a notebook runs nothing."""
    return {
        "tirx": {
            "version": 2,
            "argv": [sys.executable, "-P", "-m", "tirx", "lsp"],
            "languages": ["python"],
            "mime_types": ["text/python", "text/x-ipython"],
            "display_name": "TIRx Studio",
            "requires_documents_on_disk": False,
        }
    }

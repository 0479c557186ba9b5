"""Shows a script with Pygments, in a notebook or a terminal."""

import sys

from tirx.diagnostics.ipython import in_notebook


def as_html(script: str, style: str | None = None) -> str:
    """Without a style, the classes take their colours from JupyterLab's theme."""
    from pygments import highlight
    from pygments.formatters import HtmlFormatter
    from pygments.lexers.python import PythonLexer

    formatter = HtmlFormatter(style=style, noclasses=True) if style else HtmlFormatter()
    return highlight(script, PythonLexer(), formatter)


def show(script: str, style: str | None = None) -> None:
    """Display `script`. `style` names a Pygments style; by default the surroundings choose."""
    from pygments import highlight
    from pygments.formatters import Terminal256Formatter, TerminalFormatter
    from pygments.lexers.python import PythonLexer

    if in_notebook():
        from IPython.display import display

        display({"text/html": as_html(script, style), "text/plain": script}, raw=True)
    elif style or sys.stdout.isatty():
        terminal = Terminal256Formatter(style=style) if style else TerminalFormatter()
        print(highlight(script, PythonLexer(), terminal), end="")
    else:
        print(script)

"""TVM's `T`, `Tx` and `T.ptx` as an editor sees them: in the shapes that ours have."""

import inspect
from types import SimpleNamespace
from typing import Any

from tirx.backend.cuda.ptx.script import Path, text_of, word_of
from tirx.diagnostics import error, misspelt
from tirx.diagnostics.python_errors import MissingName
from tirx.diagnostics.spellings import undefined
from tirx.engines.tvm.errors import plain_words
from tirx.script.registry import Namespace

_TITLES = {"tile": "Tx", "ir": "I", "tirx_lite": "txl"}


class TheirNamespace(Namespace):
    def __init__(self, title: str, theirs: Any, is_apache_tvm: bool) -> None:
        super().__init__(title, _theirs=theirs, _is_apache_tvm=is_apache_tvm)

    def __dir__(self) -> list[str]:
        return dir(self._theirs)

    def __getattr__(self, name: str) -> Any:
        title, theirs = vars(self)["_title"], vars(self)["_theirs"]
        is_apache_tvm = vars(self)["_is_apache_tvm"]
        try:
            return _wrapped(f"{title}.{name}", getattr(theirs, name), theirs, is_apache_tvm)
        except AttributeError:
            public = (each for each in dir(self) if each[0] != "_")
            message = f"`{title}.{name}` does not exist"
            if ".ptx" in title:
                found = misspelt(message, name, public, prefix=f"{title}.", code="ptx-form")
            else:
                found = undefined(
                    message, name, public, prefix=f"{title}.", is_apache_tvm=is_apache_tvm
                )
            raise MissingName(found) from None


class TheirPath(Path):
    """An instruction from a table, so far. TVM's table says what can follow; ours describes it."""

    def __init__(self, theirs: Any, *words: str) -> None:
        super().__init__(*words)
        self._theirs = theirs

    def __dir__(self) -> list[str]:
        return [name for name in dir(self._theirs) if not name.startswith("_")]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._then(word_of(name), lambda: getattr(self._theirs, name))

    def __getitem__(self, text: str) -> Any:
        if self._words:
            return None
        return self._then(text, lambda: self._theirs[text])

    def _then(self, text: str, look_up: Any) -> Any:
        try:
            found = look_up()
        except (AttributeError, KeyError) as problem:
            what, _, choices = plain_words(problem)[0].partition("; ")
            written = ".".join(filter(None, (text_of(self), text)))
            message = f"`{written}` is not an instruction: {what}"
            raise error("ptx-form", message, help=choices) from None
        is_chain = type(found).__name__ == "_InstrChain"
        return TheirPath(found, *self._words, *text.split(".")) if is_chain else found


def namespace_for(module: str) -> Namespace | None:
    try:
        # Importing one of its aliases by name would run the module again, and break its parser.
        parent, _, name = module.rpartition(".")
        theirs = getattr(__import__(parent, fromlist=[name]), name)
    except (ImportError, AttributeError):
        return None
    return TheirNamespace(
        _TITLES.get(module.rpartition(".")[2], "T"), theirs, module.startswith("tvm.")
    )


def _wrapped(title: str, value: Any, outer: Any, is_apache_tvm: bool) -> Any:
    if title.endswith(".ptx") and hasattr(value, "SINK"):  # from 0.27, and in the reference
        return TheirPath(value)
    if type(value).__name__ == "ScopeNamespace":  # `Tx.cta` lists nothing, and hides signatures
        tile = vars(getattr(outer, "tile", outer))
        operations = {name: op for name, op in tile.items() if type(op).__name__ == "ScopedOp"}
        return TheirNamespace(title, SimpleNamespace(**operations), is_apache_tvm)
    is_namespace = "Namespace" in type(value).__name__ or inspect.ismodule(value)
    return TheirNamespace(title, value, is_apache_tvm) if is_namespace else value

"""Names that backends and extensions add to `T`, and what happens to the names it lacks."""

from collections import defaultdict
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

from tirx.diagnostics import Diagnostic, caller_location
from tirx.diagnostics.python_errors import MissingName
from tirx.diagnostics.spellings import undefined
from tirx.script.dialects.unsupported import is_unsupported, is_unsupported_classic

registered: dict[str, Any] = {}
extensions: dict[str, SimpleNamespace] = defaultdict(SimpleNamespace)  # by the name of each


def register_script_namespace(name: str, value: Any) -> None:
    """Make `value` available as `T.<name>`."""
    registered[name] = value


def missing(
    namespace: str, name: str, known: Iterable[str], is_classic: bool = False
) -> AttributeError:
    """The error for `<namespace>.<name>`."""
    if name.startswith("_") and name.endswith("_"):
        return AttributeError(name)
    written = f"{namespace}.{name}"
    if is_unsupported(namespace, name) or (is_classic and is_unsupported_classic(name)):
        message = f"`{written}` is not supported"
        return MissingName(Diagnostic("not-supported", message, caller_location()))
    public = (each for each in known if not each.startswith("_"))
    return MissingName(
        undefined(f"`{written}` does not exist", name, public, prefix=f"{namespace}.")
    )


class Namespace:
    """Some names under `T`, with a helpful error for any other."""

    def __init__(self, title: str, /, **names: Any) -> None:
        vars(self).update(names, _title=title)

    def __getattr__(self, name: str) -> Any:
        raise missing(vars(self).get("_title", ""), name, vars(self))

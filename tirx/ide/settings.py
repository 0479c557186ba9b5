"""`[tool.tirx]`, from the nearest `pyproject.toml` that has it."""

import tomllib
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from tirx.diagnostics import TirxError, error, nearest
from tirx.diagnostics.files import read_source
from tirx.diagnostics.location import whole_line
from tirx.diagnostics.source import remember
from tirx.ir import Target

VERSION = 1
_KEYS = {"version": int, "arch": str, "ignore": list, "exclude": list, "reference": bool}
_KINDS = {int: "a number", str: "a string", list: "a list of strings", bool: "true or false"}


@dataclass(frozen=True)
class Settings:
    arch: str = ""
    ignore: tuple[str, ...] = ()  # codes
    exclude: tuple[str, ...] = ()  # patterns, from `root`
    root: str = ""
    reference: bool = False  # whether to add the errors of `apache-tvm-tirx`

    def with_arch(self, arch: str | None) -> "Settings":
        """A flag, or the editor's choice, goes before the project's."""
        return replace(self, arch=arch or self.arch)

    def excludes(self, path: str) -> bool:
        if not self.exclude:
            return False
        relative = Path(path).relative_to(self.root)
        names = [each.as_posix() for each in (relative, *relative.parents)]
        patterns = [each.removeprefix("./").strip("/") for each in self.exclude]
        return any(fnmatch(name, pattern) for name in names for pattern in patterns)


def settings_for(path: str) -> Settings:
    for folder in Path(path).parents:
        if (project := folder / "pyproject.toml").is_file():
            if "tirx" in (text := read_source(str(project))) and (found := _read(project, text)):
                return found
    return Settings()


def _read(project: Path, text: str) -> Settings | None:
    remember(str(project), text)

    def wrong(key: str, message: str, help: str = "") -> TirxError:
        lines = text.split("\n")
        start = next((at for at, line in enumerate(lines) if "tool.tirx" in line), 0)
        line = next((at for at in range(start, len(lines)) if lines[at].startswith(key)), start)
        return error("bad-settings", message, whole_line(str(project), line + 1), help=help)

    try:
        tool: Any = tomllib.loads(text).get("tool")
    except tomllib.TOMLDecodeError as problem:
        raise wrong("", f"this is not TOML: {problem}") from None
    if not isinstance(tool, dict) or not isinstance(table := tool.get("tirx"), dict):
        return None
    if table.get("version", VERSION) != VERSION:
        raise wrong(
            "version", f"these settings are not of version {VERSION}", "upgrade TIRx Studio"
        )
    for key, value in table.items():
        if key not in _KEYS:
            raise wrong(key, f"there is no setting `{key}`", nearest(key, _KEYS))
        if not isinstance(value, _KEYS[key]) or (
            isinstance(value, list) and not all(isinstance(v, str) for v in value)
        ):
            raise wrong(key, f"`{key}` is {_KINDS[_KEYS[key]]}")
    try:
        Target.of({"kind": "cuda", "arch": table.get("arch", "")})
    except TirxError as problem:
        raise wrong("arch", problem.diagnostics[0].message) from None
    ignore, exclude = (tuple(table.get(key, ())) for key in ("ignore", "exclude"))
    arch, reference = table.get("arch", ""), table.get("reference", False)
    return Settings(arch, ignore, exclude, str(project.parent), reference)

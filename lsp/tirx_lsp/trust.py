"""The folders whose code the user has let us run. It is kept with the user, never in a folder."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

import platformdirs

VERSION = 1
_LOCK_SECONDS = 5


def _path() -> Path:
    return Path(
        os.environ.get("TIRX_CONFIG_DIR") or platformdirs.user_config_dir("tirx"), "trust.json"
    )


def _stored() -> list[str] | None:
    """None if the record is one that we cannot read, and so must not write over."""
    try:
        record = json.loads(_path().read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return []
    except (OSError, ValueError):
        return None
    match record:
        case {"version": version, "folders": list(folders)} if version == VERSION:
            return [str(folder) for folder in folders]
    return None


class Folders:
    """Those that are stored at the time of asking, by any server, and those added to this one."""

    def __init__(self) -> None:
        self._added: set[Path] = set()

    def add(self, folder: Path) -> None:
        self._added.add(folder)

    def __iter__(self) -> Iterator[Path]:
        yield from self._added
        yield from map(Path, _stored() or ())


def remember(folder: Path) -> bool:
    """Whether it could be stored. Readers need no lock, as the file is replaced whole."""
    from filelock import FileLock  # which most servers never need

    path = _path()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock"), timeout=_LOCK_SECONDS):
            if (folders := _stored()) is None:
                return False
            if str(folder) not in folders:
                record = {"version": VERSION, "folders": [*folders, str(folder)]}
                (draft := path.with_suffix(".tmp")).write_text(json.dumps(record, indent=2))
                draft.replace(path)
    except OSError:  # a timeout too
        return False
    return True

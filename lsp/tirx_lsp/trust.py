"""The folders whose code the user has let us run. It is kept with the user, never in a folder."""

import json
import os
from pathlib import Path

import platformdirs

VERSION = 1


def _path() -> Path:
    return Path(
        os.environ.get("TIRX_CONFIG_DIR") or platformdirs.user_config_dir("tirx"), "trust.json"
    )


def _stored() -> list[str] | None:
    """None if the record is one that we cannot read, and so must not write over."""
    try:
        record = json.loads(_path().read_text(encoding="utf-8-sig"))
        return (
            [str(folder) for folder in record["folders"]] if record["version"] == VERSION else None
        )
    except FileNotFoundError:
        return []
    except (OSError, ValueError, LookupError, TypeError):
        return None


def remembered() -> set[Path]:
    return {Path(folder) for folder in _stored() or ()}


def remember(folder: Path) -> bool:
    """Whether it could be stored."""
    if (folders := _stored()) is None:
        return False
    draft = _path().with_suffix(f".{os.getpid()}.tmp")
    try:
        draft.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(
            json.dumps({"version": VERSION, "folders": [*folders, str(folder)]}, indent=2), "utf-8"
        )
        draft.replace(_path())
    except OSError:
        return False
    return True

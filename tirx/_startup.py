"""Keeps the working folder, which may be anyone's, off the import path of `tirx lsp`.

It has to act before the package imports anything else, so it does so as it is imported, and uses
only modules that Python has already loaded.
"""

import os
import sys


def _is_language_server() -> bool:
    if sys.argv[1:2] != ["lsp"]:
        return False
    if sys.argv[0] == "-m":  # as it is while Python imports the module's package
        return sys.orig_argv[-len(sys.argv)] in ("tirx", "-mtirx")
    return os.path.basename(sys.argv[0]) in ("tirx", "tirx.exe")


def _leave_out_the_working_folder() -> None:
    if sys.argv[0] == "-m" and not sys.flags.safe_path:
        del sys.path[0]
    if not os.environ.get("PYTHONPATH"):
        return
    entries = os.environ["PYTHONPATH"].split(os.pathsep)
    absolute = list(filter(os.path.isabs, entries))
    dropped = set(map(os.path.abspath, entries)) - set(map(os.path.abspath, absolute))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) not in dropped]
    os.environ["PYTHONPATH"] = os.pathsep.join(absolute)  # for the workers


if _is_language_server():
    _leave_out_the_working_folder()

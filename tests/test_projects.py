"""Files in real projects: packages, links, editable installs, and helpers that need more."""

import os
import sys
import textwrap
from contextlib import closing

import pytest

from support import command
from tirx.ide import Document, Supervisor

KERNEL = """\
from tirx.script import tirx as T
{imports}
@T.function
def f(A: T.Tensor((4,), "int32")):
    A[AT] = 1
"""
OVERRUN = ["out-of-bounds"]  # which shows that the kernel was built, with the helper's `AT = 4`


def make(folder, files):
    """A value that starts with `->` is the target of a symbolic link."""
    for name, text in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(folder / text[2:]) if text.startswith("->") else path.write_text(text)


@pytest.fixture(scope="module")
def supervisor():
    with closing(Supervisor(60)) as made:
        yield made


def found(supervisor, path):
    return supervisor.check(Document(str(path), path.read_text()))


def codes(supervisor, path):
    return [each.code for each in found(supervisor, path)]


PROJECT, PACKAGE = {"pyproject.toml": ""}, {"src/ops/__init__.py": "", "src/ops/sizes.py": "AT = 4"}
LAYOUTS = {
    "no __init__": ("my-ops/k.py", "from .sizes import AT", {"my-ops/sizes.py": "AT = 4"}),
    "two levels": ("ops/a/k.py", "from ..sizes import AT", {"ops/sizes.py": "AT = 4"}),
    "a gap": ("src/ops/a/k.py", "from ops.sizes import AT", PACKAGE),
    "a namespace in src": (
        "src/org/ops/k.py",
        "from .sizes import AT",
        PROJECT
        | {"src/org/ops/__init__.py": "", "src/org/ops/sizes.py": "from ..all import AT"}
        | {"src/org/all.py": "AT = 4"},
    ),
    "a test": ("tests/unit/k.py", "from ops.sizes import AT", PROJECT | PACKAGE),
    "a script": ("bench/k.py", "from common import AT", PROJECT | {"common.py": "AT = 4"}),
    "a name that is installed": ("rich/k.py", "from .ours import AT", {"rich/ours.py": "AT = 4"}),
    "a sibling with a library's name": (
        "src/ops/k.py",
        "from fractions import Fraction\nAT = int(Fraction(8, 2))",
        PACKAGE | {"src/ops/fractions.py": ""},
    ),
    "a package that imports the file": (
        "src/ops/k.py",
        "from .sizes import AT\nraise SystemExit(open('ran', 'w'))",
        PACKAGE | {"src/ops/__init__.py": "from .k import f\nfrom .broken import g"},
    ),
}


@pytest.mark.parametrize(("name", "imports", "files"), LAYOUTS.values(), ids=LAYOUTS)
def test_a_files_helpers_are_found(supervisor, tmp_path, name, imports, files):
    make(tmp_path, files | {name: KERNEL.format(imports=imports)})
    assert codes(supervisor, tmp_path / name) == OVERRUN
    assert not list(tmp_path.rglob("ran")) and not list(tmp_path.rglob("__pycache__"))


@pytest.mark.parametrize(
    ("real", "imports", "link", "target", "opened"),
    [
        ("src/ops/k.py", "from .sizes import AT", "k.py", "src/ops/k.py", "k.py"),
        ("src/ops/k.py", "from ops.sizes import AT", "a/k.py", "src/ops/k.py", "a/k.py"),
        ("other/k.py", "from .sizes import AT", "src/ops/k.py", "other/k.py", "src/ops/k.py"),
        ("loose/k.py", "from beside import AT", "a/k.py", "loose/k.py", "a/k.py"),
        ("other/k.py", "from beside import AT", "loose/k.py", "other/k.py", "loose/k.py"),
        ("src/ops/a/k.py", "from ..sizes import AT", "short", "src/ops/a", "short/k.py"),
        ("src/ops/k.py", "from ops.sizes import AT", "b/alias", "src/ops", "b/alias/k.py"),
    ],
)
def test_symbolic_links(supervisor, tmp_path, real, imports, link, target, opened):
    files = {real: KERNEL.format(imports=imports), "loose/beside.py": "AT = 4", link: f"->{target}"}
    make(tmp_path, PACKAGE | files)
    assert codes(supervisor, tmp_path / opened) == OVERRUN


NEEDS_MORE = """\
import math, absent
from absent.nn import Module
DEVICE = absent.device("cuda")
CONFIG = {"at": 0}
CONFIG["at"] = absent.at()
@absent.no_grad()
def reference(x): ...
class Model(Module): ...
def tuned():
    return absent.tune()
AT = int(math.sqrt(16))
"""


@pytest.mark.parametrize(
    "imports",
    [
        "from helpers import AT, reference\nprint(reference)",
        "from helpers import *",
        "import helpers\nAT = helpers.AT",
        "from outer import AT",
        "def at():\n    from helpers import AT\n    return AT\nAT = at()",
        "try:\n    from fast import AT\nexcept ImportError:\n    AT = 4",
        "from ops.sizes import AT",
        "from faulty import AT",
    ],
)
def test_what_a_helper_lacks_is_no_error_if_no_kernel_needs_it(supervisor, tmp_path, imports):
    helpers = {
        "helpers.py": NEEDS_MORE,
        "outer.py": "from helpers import Model, AT\n__all__ = ['AT']",
        "fast.py": "import absent\nAT = 0",
        "faulty.py": KERNEL.format(imports="") + "AT = 4",
        "src/ops/__init__.py": "from . import sizes\nimport absent",
    }
    make(tmp_path, PROJECT | PACKAGE | helpers | {"k.py": KERNEL.format(imports=imports)})
    assert codes(supervisor, tmp_path / "k.py") == OVERRUN


@pytest.mark.parametrize(
    "imports",
    [
        "from helpers import DEVICE as AT",
        "from helpers import CONFIG; AT = CONFIG['at']",
        "from helpers import tuned; AT = tuned()",
        "from helpers import *; AT = DEVICE",
    ],
)
def test_it_is_one_error_if_a_kernel_does(supervisor, tmp_path, imports):
    make(tmp_path, {"helpers.py": NEEDS_MORE, "k.py": KERNEL.format(imports=imports)})
    (only,) = found(supervisor, tmp_path / "k.py")
    assert (only.code, only.message) == ("import-error", "No module named 'absent'")
    assert (only.path, only.line) == (str(tmp_path / "helpers.py"), 1)
    assert only.loc.within(str(tmp_path / "k.py")).line == 2


@pytest.mark.parametrize(
    ("more", "wanted"),
    [
        ("def at(x=None):\n    return 4 if x is None else absent.at(x)\nAT = at()", OVERRUN),
        ("ON = absent.on()\ndef at(x=0):\n    return ON if x else 4\nAT = at()", OVERRUN),
        ("ON = absent.on()\nAT = ON + 1", ["import-error"]),
        ("AT = [0]\nAT[0] = absent.at()\nAT = AT[0]", ["import-error"]),
        ("from gone import *\nAT = 4", OVERRUN),
        ("from gone import *", ["import-error"]),
    ],
)
def test_the_files_own_missing_import_is_an_error_only_once_it_is_read(
    supervisor, tmp_path, more, wanted
):
    make(tmp_path, {"k.py": KERNEL.format(imports=f"import absent\n{more}")})
    assert codes(supervisor, tmp_path / "k.py") == wanted


@pytest.mark.parametrize(("at", "wanted"), [("4", OVERRUN), ("absent.AT", ["import-error"])])
def test_the_same_in_a_factory(supervisor, tmp_path, at, wanted):
    body = textwrap.indent(KERNEL.format(imports="import absent").replace("AT", at), "    ")
    make(tmp_path, {"k.py": f"def make():\n{body}make()"})
    assert codes(supervisor, tmp_path / "k.py") == wanted


FINDER = """\
import sys
from importlib.machinery import PathFinder
class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        return PathFinder.find_spec(name, [{folder!r}]) if name == "ops" else None
sys.meta_path.append(Finder)
"""


@pytest.mark.parametrize("how", ["a folder on the path", "a finder"])
def test_an_editable_install_is_read_again_when_it_changes(tmp_path, monkeypatch, how):
    checkout = {f"other/{name}": text for name, text in PACKAGE.items()}
    checkout["other/src/ops/k.py"] = KERNEL.format(imports="from .sizes import AT")
    finder = {"site/sitecustomize.py": FINDER.format(folder=str(tmp_path / "lib/src"))}
    user = {"app/k.py": KERNEL.format(imports="from ops.sizes import AT")}
    make(
        tmp_path, {f"lib/{name}": text for name, text in PACKAGE.items()} | checkout | finder | user
    )
    extra = tmp_path / ("site" if how == "a finder" else "lib/src")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(extra), *sys.path[1:]]))
    with closing(Supervisor(60)) as supervisor:
        assert codes(supervisor, tmp_path / "app/k.py") == OVERRUN
        (tmp_path / "lib/src/ops/sizes.py").write_text("AT = 3")
        assert codes(supervisor, tmp_path / "app/k.py") == []
        assert codes(supervisor, tmp_path / "other/src/ops/k.py") == OVERRUN  # another checkout


def test_a_kernel_in_a_package_runs_from_any_folder(tmp_path):
    text = KERNEL.format(imports="from ..sizes import AT").replace("[AT]", "[AT - 1]")
    make(tmp_path, PACKAGE | {"src/ops/a/k.py": text})
    assert "no findings" in command("run", tmp_path / "src/ops/a/k.py", "--device", "sim").stdout

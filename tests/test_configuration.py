"""A kernel is checked as the file's own top level configures it, through helpers too."""

import pytest

from mutants import errors

KERNEL = """\
from tirx.script import tirx as T
{imports}
config = {{"shift": 0, "inner": {{"shift": 0}}}}
{setup}
SHIFT = {shift}


@T.function
def kernel(A: T.Tensor((8,), "int32")):
    for i in range(8):
        A[i + SHIFT] = i
"""
HELPERS = """\
from deeper import adjust

STATE = {"shift": 0}
LEVEL = 0


class Options:
    shift = 0

    def widen(self):
        self.shift = 1


def setup(config):
    config["shift"] = 1


def through_alias(config):
    inner = config["inner"]
    inner.update(shift=1)


def through_another(config):
    adjust(settings=config)


def through_method(options):
    options.widen()


def set_state():
    STATE["shift"] = 1


def set_level():
    global LEVEL
    LEVEL = 1


def level():
    return LEVEL


def train(config):
    steps = config["shift"] + 1
    raise SystemExit(f"trained for {steps} steps")
"""


def found(folder, imports, setup, shift):
    (folder / "helpers.py").write_text(HELPERS)
    (folder / "deeper.py").write_text("def adjust(settings):\n    settings['shift'] = 1\n")
    text = KERNEL.format(imports=imports, setup=setup, shift=shift)
    return [each.code for each in errors(folder / "k.py", text)]


@pytest.mark.parametrize(
    ("imports", "setup", "shift"),
    [
        ("import helpers", "helpers.setup(config)", "config['shift']"),
        ("import helpers as h", "done = h.setup(config=config)", "config['shift']"),
        ("from helpers import setup", "setup(config)", "config['shift']"),
        ("from helpers import setup as prepare", "prepare(config)", "config['shift']"),
        ("import helpers", "helpers.through_alias(config)", "config['inner']['shift']"),
        ("import helpers", "helpers.through_another(config)", "config['shift']"),
        ("from helpers import adjust", "adjust(config)", "config['shift']"),
        ("import helpers", "o = helpers.Options()\nhelpers.through_method(o)", "o.shift"),
        ("import helpers", "helpers.set_state()", "helpers.STATE['shift']"),
        ("import helpers", "helpers.STATE.update(shift=1)", "helpers.STATE['shift']"),
        ("from helpers import STATE, set_state", "set_state()", "STATE['shift']"),
        ("from helpers import level, set_level", "set_level()", "level()"),
    ],
)
def test_what_a_helper_changes_reaches_the_kernel(imports, setup, shift, tmp_path):
    assert found(tmp_path, imports, setup, shift) == ["out-of-bounds"]


def test_a_helper_that_only_reads_the_configuration_is_not_run(tmp_path):
    assert found(tmp_path, "import helpers", "helpers.train(config)", "config['shift']") == []

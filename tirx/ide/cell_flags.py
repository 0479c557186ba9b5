"""The flags of `%%tirx`, for the magic that takes them and the editor that checks them."""

import argparse
from dataclasses import replace
from typing import NoReturn

from tirx.diagnostics import Location, TirxError, error, nearest
from tirx.driver.result import DEVICES
from tirx.driver.samples import named_size
from tirx.ir import Target

USAGE = "%%tirx [--arch sm_80] [--device sim] [--size n=1000]"
_FLAGS = ("--arch", "--device", "--size")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise error("bad-usage", message, help=f"write `{USAGE}`")


def parse_flags(line: str, header: Location) -> argparse.Namespace:
    """`header` is the cell's first line, where any mistake is shown."""
    parser = _Parser(add_help=False)
    parser.add_argument("--arch", default="")
    parser.add_argument("--device", default="auto", choices=["auto", *DEVICES])
    parser.add_argument("--size", type=named_size, action="append", default=[])
    try:
        flags, unknown = parser.parse_known_args(line.partition("#")[0].split())
        if unknown:
            hint = nearest(unknown[0].partition("=")[0], _FLAGS) or f"write `{USAGE}`"
            raise error("bad-usage", f"`%%tirx` has no flag `{unknown[0]}`", help=hint)
        Target.of({"kind": "cuda", "arch": flags.arch})
    except TirxError as problem:
        raise TirxError(replace(problem.diagnostics[0], loc=header)) from None
    return flags

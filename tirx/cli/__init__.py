"""The `tirx` command. Its status is 0 if all is well, 1 for errors found, and 2 for misuse."""

import argparse
import io
import os
import sys
from collections.abc import Sequence

from tirx.diagnostics import TirxError

_MISUSE = {"no-file", "no-program", "bad-target", "bad-usage", "bad-settings"}


def _size(text: str) -> tuple[str, float]:
    from tirx.driver.samples import named_size  # it needs NumPy, which `check` can do without

    return named_size(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tirx", description="TIRx Studio, a TVMScript compiler.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(
        name: str, summary: str, *parents: argparse.ArgumentParser
    ) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary, parents=parents)

    program, target, inputs = (argparse.ArgumentParser(add_help=False) for _ in range(3))
    program.add_argument(
        "program", metavar="FILE[::NAME]", help="NAME picks one of several programs"
    )
    target.add_argument("--arch", help="the GPU architecture; default: the least that it needs")
    inputs.add_argument("--device", default="auto", choices=["auto", "sim", "ptx", "cpu", "cuda"])
    inputs.add_argument(
        "--size",
        type=_size,
        action="append",
        default=[],
        metavar="NAME=N",
        help="use random inputs, with this dynamic size or scalar",
    )

    check = command("check", "Report the errors in files, folders and notebooks.")
    check.add_argument("paths", nargs="+", metavar="PATH")
    check.add_argument("--format", choices=["text", "json", "github"], default="text")
    check.add_argument("--arch", help="the GPU architecture; default: each kernel's own")
    check.add_argument("--hints", action="store_true", help="show the hints too")
    check.add_argument("--strict", action="store_true", help="fail if anything is left unchecked")

    explore = command(
        "explore", "Show each pass's diff, PTX beside source, and a run.", program, target, inputs
    )
    explore.add_argument("-o", "--output", metavar="PAGE.html", help="write a page instead")
    explore.add_argument("--reference", action="store_true", help="build with apache-tvm-tirx")

    emit = command("emit", "Print one stage, or the generated code.", program, target)
    emit.add_argument("--to", required=True, metavar="builder|STAGE|cuda|ptx|sass|c|llvm")

    run = command("run", "Run on the file's example(rng), or on random inputs.", program, inputs)
    run.add_argument("--profile", action="store_true", help="simulate, and count for each line")
    run.add_argument("--max-steps", type=int, metavar="N", help="simulate this far, and no further")

    sim = command("sim", "Run a script or a test suite on a simulated GPU.")
    sim.usage = "%(prog)s [--arch ARCH] (SCRIPT | -m MODULE) ..."
    sim.add_argument("--arch", help="the GPU's architecture; default: it runs code for any")
    sim.add_argument("-m", nargs=argparse.REMAINDER, help="a module, such as pytest, to run")
    sim.add_argument("script", nargs=argparse.REMAINDER, help="a file, and its arguments")

    ptx = command("ptx", "Show an instruction's operands, modifiers, targets and helper.")
    ptx.add_argument("form", nargs="?", default="", metavar="FORM", help="or the start of one")

    lsp = command("lsp", "Serve the Language Server Protocol on standard input and output.")
    lsp.add_argument("--trust", action="store_true", help="allow running the files that are opened")

    command("dap", "Serve the Debug Adapter Protocol on standard input and output.")

    lab = command("lab", "Copy the tour and the examples, and open them in JupyterLab.")
    lab.add_argument("--folder", default="tirx-tour", help="default: %(default)s")
    lab.epilog = "Any other option is JupyterLab's."

    command("doctor", "Try each optional part, and say how to get those that are missing.")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    options, others = (parser := _parser()).parse_known_args(argv)
    if others and options.command != "lab":
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    if options.command == "lsp":
        from tirx_lsp import serve

        serve(trusted=options.trust)
        return 0
    if options.command == "dap":
        from tirx import dap

        dap.serve()
        return 0

    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a console that cannot show every name
            stream.reconfigure(errors="backslashreplace")
    try:
        if options.command == "check":
            from tirx.cli.check import check

            return check(options)
        if options.command == "ptx":
            from tirx.cli.ptx import describe

            return describe(options.form)
        if options.command == "sim":
            from tirx.cli.sim import simulate

            module = [] if options.m is None else ["-m", *options.m]
            return simulate(options.arch, [*module, *options.script])
        if options.command == "doctor":
            from tirx.cli.doctor import doctor

            return doctor()
        if options.command == "lab":
            from tirx_jupyter.lab import open_lab

            return open_lab(options.folder, others)
        from tirx.cli import programs

        status: int = getattr(programs, options.command)(options)
        sys.stdout.flush()
        return status
    except TirxError as problem:
        from tirx.cli import terminal

        terminal.print_diagnostics(terminal.console(stderr=True), problem.diagnostics)
        return 2 if problem.diagnostics[0].code in _MISUSE else 1
    except BrokenPipeError:  # as with `| head`; Python would otherwise complain again on exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        return 130

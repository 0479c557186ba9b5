"""Print the CUDA helper of every form of some instructions."""

import argparse
from pathlib import Path

from tirx.backend.cuda.ptx.render import render_variant
from tirx.backend.cuda.ptx.table import TABLE


def main() -> None:
    parser = argparse.ArgumentParser(prog=f"python -m {__spec__.name}", description=__doc__)
    parser.add_argument("entries", nargs="*", metavar="ENTRY", help="table entries; default: all")
    parser.add_argument("-o", "--output", type=Path, help="write to this file")
    options = parser.parse_args()
    if unknown := [name for name in options.entries if name not in TABLE]:
        parser.error(f"no entry is named {unknown[0]}; there are: {' '.join(TABLE)}")
    entries = [TABLE[name] for name in options.entries or TABLE]
    helpers = [render_variant(e, tokens)[2] for e in entries for tokens in e.legal_tokens()]
    text = "\n\n".join(helpers) + "\n"
    if options.output is None:
        print(text, end="")
        return
    try:
        options.output.write_text(text, encoding="utf-8")
    except OSError as problem:
        parser.error(f"cannot write {options.output}: {problem.strerror}")


if __name__ == "__main__":
    main()

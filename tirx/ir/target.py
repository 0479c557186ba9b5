"""What a program is compiled for."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from tirx.diagnostics import error


class _Kind(str):
    """Scripts for classic TVM ask for `target.kind.name`."""

    @property
    def name(self) -> str:
        return str(self)


_KINDS = {"cuda": _Kind("cuda"), **dict.fromkeys(("cpu", "c", "llvm"), _Kind("cpu"))}

# These change no result.
_IGNORED_OPTIONS = """
    backend_config device host keys libs max_num_threads max_shared_memory_per_block
    max_threads_per_block mattr mcpu mfloat-abi model mtriple num-cores opt-level
    registers_per_block system-lib thread_warp_size
"""
TAGS: dict[str, dict[str, object]] = {}  # users' names for targets


@dataclass(frozen=True, slots=True)
class Target:
    """`kind` is "cuda" or "cpu". An empty `arch` means the GPU's, or sm_90 if there is none."""

    kind: str
    arch: str = ""
    fast_math: bool = False

    @staticmethod
    def of(spec: object) -> Target:
        """Read `"cuda"`, `"cuda -arch=sm_90"` or `{"kind": "cuda", "arch": "sm_90"}`."""
        if isinstance(spec, Target):
            return spec
        if isinstance(spec, Mapping):
            options = dict(spec)
            options = {**TAGS.get(options.pop("tag", ""), {}), **options}
        elif spec in list(TAGS):
            options = dict(TAGS[str(spec)])
        else:
            kind, *flags = str(spec).split() or [""]
            pairs = (flag.lstrip("-").partition("=") for flag in flags)
            options = {"kind": kind, **{key: value or True for key, _, value in pairs}}
        kind, arch = str(options.pop("kind", "")), str(options.pop("arch", ""))
        fast_math = bool(options.pop("fast_math", False))
        for name in _IGNORED_OPTIONS.split():
            options.pop(name, None)
        kind = "cuda" if kind.startswith("nvidia/") else kind  # TVM's name for a card
        if kind not in _KINDS:
            raise error("bad-target", f"`{kind}` is not a target", help='use "cuda" or "cpu"')
        if options:
            hint = "a target has `kind`, `arch` and `fast_math`"
            raise error("bad-target", f"`{next(iter(options))}` is not a target option", help=hint)
        if arch and not re.fullmatch(r"sm_[0-9]{2,3}[af]?", arch):
            raise error("bad-target", f"`{arch}` is not an architecture", help="one is `sm_90`")
        return Target(_KINDS[kind], arch, fast_math)

    def __enter__(self) -> Target:
        """Scripts for classic TVM set a default so. Here a program's own loops give it."""
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def __str__(self) -> str:
        return self.kind + f" -arch={self.arch}" * bool(self.arch) + " -fast_math" * self.fast_math

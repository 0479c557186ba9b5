"""Which of a file's `example` functions a program is run on."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tirx.diagnostics import TirxError
from tirx.driver.arguments import bind
from tirx.driver.samples import Sample, at_random, from_example
from tirx.engines import Compilation, compilation_of, program_in
from tirx.transform.pipeline import in_core_language


def is_example(name: str) -> bool:
    return name == "example" or name.startswith("example_")


def sample_for(compilation: Compilation, program: Any, names: Mapping[str, Any]) -> Sample:
    """`example_NAME(rng)` for a program of that name, else `example(rng)` if it fits, else random.

    `names` are those of the program's file.
    """
    found = ((name, program_in(value)) for name, value in names.items())
    programs = {name: each for name, each in found if each is not None}
    own = [name for name, each in programs.items() if each is program_in(program)]
    for name in (f"example_{each}" for each in (*own, compilation.name)):
        if callable(names.get(name)):
            return replace(from_example(names[name], names), origin=f"the file's `{name}`")
    if not callable(names.get("example")):
        return at_random(compilation.model.entry, {})
    sample = from_example(names["example"], names)
    others = {name: compilation_of(each) for name, each in programs.items() if name not in own}
    others = {name: each for name, each in others.items() if not each.is_private}
    if "kernel" in own or not others:
        return sample
    if misfit := _misfit(compilation, sample):
        sample = at_random(compilation.model.entry, {})
        return replace(sample, origin=f"{sample.origin}; `example` does not fit, as {misfit}")
    rivals = [name for name, each in others.items() if not _misfit(each, sample)]
    if not (rivals and sample.expected):
        return sample
    advice = f"`example_{(*own, compilation.name)[0]}` would be this one's own"
    if "kernel" in rivals:
        origin = f"{sample.origin}, without the results that it expects of `kernel`; {advice}"
        return replace(sample, expected={}, origin=origin)
    return replace(sample, origin=f"{sample.origin}, which also fits `{rivals[0]}`; {advice}")


def _misfit(compilation: Compilation, sample: Sample) -> str:
    try:
        bind(in_core_language(compilation.model), sample.args)
    except TirxError as problem:
        return problem.diagnostics[0].message
    return ""

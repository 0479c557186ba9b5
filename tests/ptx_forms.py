"""Chooses forms from the table, and asks ptxas about them."""

import multiprocessing
import random
import re
from collections import defaultdict
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from functools import cache

from cuda.bindings import nvrtc as bindings

from tirx.backend.cuda import nvrtc
from tirx.backend.cuda.ptx import Form, targets
from tirx.backend.cuda.ptx.render import CUDA_TYPES, render_variant, usual_types

_, MAJOR, MINOR = bindings.nvrtcVersion()
ISA = (MAJOR - 4, MINOR)
_, _SUPPORTED = bindings.nvrtcGetSupportedArchs()
ARCHITECTURES = [a for a in targets.ARCHITECTURES if int(a[3:].rstrip("af")) in _SUPPORTED]
_CONSTANTS = (0, 1, 16, 64)


def sample(entry, extra=4):
    """Seeded legal forms, among which every modifier of `entry` occurs."""
    rng, found = random.Random(entry.name), {}
    empty = ("",) * len(entry.slots)
    starts = [
        (*empty[:at], word, *empty[at + 1 :])
        for at, slot in enumerate(entry.slots)
        for word in slot.choices
    ]
    for start in starts + [empty] * (extra + 1):
        if any(start) and any(
            set(enumerate(start)) - set(enumerate(empty)) <= seen for seen in found.values()
        ):
            continue
        tokens = start
        assert entry.completed(tokens) is not None, f"{entry.name} has no form with {start}"
        for at in rng.sample(range(len(empty)), len(empty)):
            slot = entry.slots[at]
            if not tokens[at] and (not slot.optional or rng.random() < 0.4):
                trial = (*tokens[:at], rng.choice(slot.choices), *tokens[at + 1 :])
                tokens = trial if entry.completed(trial) is not None else tokens
        tokens = entry.completed(tokens)
        found[tokens] = set(enumerate(tokens))
    return [Form(entry, tokens) for tokens in found]


def near_misses(form):
    """The forms that differ from `form` in one slot and that its entry refuses."""
    for at, slot in enumerate(form.entry.slots):
        for word in ("",) * slot.optional + slot.choices:
            tokens = (*form.tokens[:at], word, *form.tokens[at + 1 :])
            if form.entry.problem(tokens):
                yield Form(form.entry, tokens)


def is_new(form):
    """Whether it needs a newer assembler than the one installed."""
    return form.isa_version > ISA


def is_exact(form):
    return not {"approx", "full"} & set(form.tokens)


def is_in_registers(form):
    """Whether each of its operands is a number that NumPy can hold."""
    return not any(each.is_address or each.type == "b128" for each in form.operands)


def home(form):
    choices = (form.entry.cert_arch, "sm_100a", "sm_103a", "sm_107a", "sm_120a")
    able = (arch for arch in choices if arch in ARCHITECTURES and form.exists_on(arch))
    return next(able, form.entry.cert_arch)


def _kernel(number, form):
    _, helper, source = render_variant(form.entry, form.tokens)
    constants, args = [], []
    for at, ((name, operand), dtype) in enumerate(
        zip(form.arguments, usual_types(form), strict=True)
    ):
        if operand.slot.kind == "imm":
            legal = (n for n in _CONSTANTS if not form.entry.imm_check(form.modifiers, {name: n}))
            constants.append(str(next(legal)))
        else:
            # The hundred accumulators of a wgmma share places, or copying them takes all the time.
            args.append(f"*({CUDA_TYPES[dtype] if dtype else 'void*'}*)(p + {16 * (at % 16)})")
    call = f"{helper}{f'<{chr(44).join(constants)}>' * bool(constants)}({', '.join(args)});"
    head = f'extern "C" __global__ void __launch_bounds__(128, 1) k{number}(char* p)'
    return f"namespace n{number} {{\n{source}\n{head} {{ {call} }}\n}}"


@cache
def _worker():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _compile(text, arch):
    """In another process, since some illegal forms crash the assembler."""
    try:
        return _worker().submit(nvrtc._compile, text, (f"-arch={arch}", "--device-int128")).result()
    except BrokenProcessPool:
        _worker.cache_clear()
        return nvrtc.Binary("", b"", "ptxas crashed")


def refusals(forms, arch=None):
    """What ptxas says of each form that it refuses, on `arch` or else where the form is at home."""
    by_arch, refused = defaultdict(list), {}
    for form in forms:
        by_arch[arch or home(form), form.modifiers.get("cta_group")].append(form)
    for (target, _), remaining in by_arch.items():
        while remaining:
            text = "\n".join(_kernel(*each) for each in enumerate(remaining))
            binary = _compile(text, target)
            if binary.cubin:
                break
            errors = re.findall(r"line (\d+); (?:error|fatal)\s*: (.*)", binary.log)
            if errors:
                lines = _compile(text, target.replace("sm_", "compute_")).ptx.split("\n")
                kernels = [
                    (n, found)
                    for n, line in enumerate(lines, 1)
                    if (found := re.search(r"\.entry k(\d+)", line))
                ]
                for line, reason in errors:
                    number = [found[1] for n, found in kernels if n <= int(line)][-1]
                    refused.setdefault(remaining[int(number)], reason)
                remaining = [form for form in remaining if form not in refused]
            elif len(remaining) == 1:
                refused[remaining.pop()] = binary.log
            else:  # it names no line, so halve the search
                half = len(remaining) // 2
                refused |= refusals(remaining[:half], target) | refusals(remaining[half:], target)
                break
    return refused

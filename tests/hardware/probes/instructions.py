"""Forms of each exact instruction that works on registers alone, on edge values and on noise."""

from functools import partial

import numpy as np

from probes.probe import DTYPES, Probe, choices, edges, noise, reals
from ptx_forms import is_exact, is_in_registers, sample
from tirx.backend.cuda.ptx.registers import type_bits
from tirx.backend.cuda.ptx.render import instruction_text
from tirx.backend.cuda.ptx.table import FAMILIES
from tirx.backend.cuda.ptx.targets import OLDEST_ISA

_EDGES, _MODEST, _NOISE = 256, 64, 32
_THREADS = _EDGES + _MODEST + _NOISE
_FLOATS = ("f16", "bf16", "f32", "f64")


def _bits(operand):
    return 32 if operand.type == "pred" else type_bits(operand.type)


def _values(operand, at):
    """The first two sources meet in every pair of their edge values."""
    element, seed = operand.type.partition("x")[0], f"source {at}"
    kind = element if element in _FLOATS else f"u{_bits(operand)}"
    lanes = _bits(operand) // 8 // DTYPES[kind].itemsize
    if kind in _FLOATS:
        special = edges(kind)
        modest = reals(seed, _MODEST * lanes, "f64", 300)
        modest[::2] = np.round(modest[::2]) / 2  # ties, for what rounds to an integer
    else:
        counts = 8, 15, 16, 31, 32, 33, 64  # of bits, for shifts and fields
        largest = 2 ** (_bits(operand) - 1) - 1
        special = np.array([*map(int, edges(kind)), largest, *counts], DTYPES[kind])
        modest = choices(seed, _MODEST, range(-8, 72), np.int64)
    picks = np.arange(_EDGES) // 16**at if at < 2 else noise(seed, _EDGES)
    parts = special[picks % 16].repeat(lanes), modest.astype(DTYPES[kind])
    values = np.concatenate([*parts, noise(seed, _NOISE * lanes, DTYPES[kind])])
    return values & 1 if operand.type == "pred" else values


def instruction(form):
    before, after, places, sources, size = [], [], [], {}, 0
    for at, (_, operand) in enumerate(form.arguments):
        if operand.slot.kind == "imm":
            places.append("0xE8")
            continue
        bits, name = _bits(operand), f"%x{at}"
        before.append(f".reg .b{bits} {name};\n.reg .pred %q{at};")
        places.append(f"%q{at}" if operand.type == "pred" else name)
        if operand.is_result:
            if operand.type == "pred":
                after.append(f"selp.b32 {name}, 1, 0, %q{at};")
            after.append(f"mad.wide.u32 %far, %t, {bits // 8}, %out;")
            after.append(f"st.global.b{bits} [%far+{size}], {name};")
            size += _THREADS * bits // 8
            continue
        sources[f"in{at}"] = values = _values(operand, len(sources))
        if form.entry.name in ("div_int", "rem") and len(sources) == 2:
            values[values == 0] = 3
        before.append(f"mad.wide.u32 %far, %t, {bits // 8}, %in{at};")
        before.append(f"ld.global.b{bits} {name}, [%far];")
        if operand.type == "pred":
            before.append(f"setp.ne.b32 %q{at}, {name}, 0;")
    before.append("add.cc.u32 %at, %t, -100;")  # a carry in some threads
    body = "\n".join([*before, instruction_text(form, iter(places)) + ";", *after])
    element = form.arguments[0][1].type.partition("x")[0]
    out = np.zeros(size, np.uint8).view(DTYPES[element if element in _FLOATS else "u8"])
    return Probe(body, sources | {"out": out}, block=_THREADS, any_nan=True)


def probes():
    for entry in (entry for family in FAMILIES[:6] for entry in family.entries):
        for form in sample(entry, 150 if entry.name.startswith("cvt") else 12):
            is_on_hopper = form.isa_version <= OLDEST_ISA and form.exists_on("sm_90a")
            if is_on_hopper and is_exact(form) and is_in_registers(form):
                yield f"{entry.name}/{form.opcode}", partial(instruction, form)

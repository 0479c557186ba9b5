"""A template and its values as one call of `printf`, so that threads do not mix their text."""

from collections.abc import Sequence

from tirx import ir
from tirx.backend.c_expressions import CExpressions, call, infix
from tirx.backend.c_names import string_literal
from tirx.diagnostics import Location, error
from tirx.ir import FLOAT64, INT64, UINT64, DType, templates
from tirx.printer.document import Doc

_MOST_ARGUMENTS = 32  # that a GPU's `printf` takes
# As `templates` has it. Every thread does all the rounds, so that a warp still prints in order.
_SHORTEST = """\
double best = {wide}, scale = fabs(best) < 1e14 ? 1 : 1e-38;
  bool is_found = false;
  #pragma unroll 1
  for (int places = 0; places < 50; ++places, scale *= 10) {{
    const double rounded = rint({wide} * scale) / scale;
    const bool reads_back = {narrowed} == {wide};
    best = reads_back && !is_found ? rounded : best;
    is_found |= reads_back;
  }}
 """


def printf(
    emitter: CExpressions, template: str, values: Sequence[ir.Expr], loc: Location | None
) -> Doc:
    """No value has an effect, so each may be mentioned more than once."""
    parts, args, waiting = [], [], iter(values)
    for text, spec in templates.pieces(template):
        parts.append(text.replace("%", "%%"))
        if spec is not None:
            value = next(waiting)
            conversion, given = _conversion(emitter, value.dtype, emitter.expr(value), spec)
            parts.append(conversion)
            args += given
    if len(args) > _MOST_ARGUMENTS:
        message = f"this needs {len(args)} arguments of `printf`, and a GPU takes {_MOST_ARGUMENTS}"
        raise error("too-large", message, loc, help="print it in parts")
    return call("printf", [string_literal("".join(parts)), *args])


def _choice(test: Doc, yes: object, no: object) -> Doc:
    return Doc(["(", test, f") ? {yes} : {no}"])


def _conversion(emitter: CExpressions, dtype: DType, x: Doc, text: str) -> tuple[str, list[Doc]]:
    if not text and dtype.is_bool:
        return "%s", [_choice(x, '"True"', '"False"')]
    if not text and dtype.is_float:
        return _plain_float(emitter, dtype, x)
    spec = templates.parsed(text)
    sign, padding = spec.sign.strip("-"), "-" if spec.align == "<" else spec.zero
    if spec.is_for_floats:
        flags = f"{sign}{spec.alternate}{padding}{spec.width}{spec.precision}"
        return f"%{flags}{spec.kind}", [
            _without_nans_sign(emitter, emitter.cast(dtype, FLOAT64, x))
        ]
    kind = spec.kind or "d"
    if kind == "d" and dtype is not UINT64:
        return f"%{sign}{padding}{spec.width}lld", [emitter.cast(dtype, INT64, x)]
    # C has neither a sign for these, nor Python's prefixes.
    prefix, kind = ("", "u") if kind == "d" else (f"0{kind}" if spec.alternate else "", kind)
    room, bits = max(int(spec.width or 0) - len(prefix), 1), emitter.cast(dtype, UINT64, x)
    if dtype.lowest == 0:
        width = room - len(sign)
        return f"{sign}{prefix}%{padding}{width if width > 1 else ''}ll{kind}", [bits]
    negative = infix(x, "<", Doc(["0"]))
    width_given = _choice(negative, max(room - 1, 1), max(room - len(sign), 1))
    size = Doc(["(", negative, ") ? -(", bits, ") : ", bits])
    return f"%s{prefix}%{padding}*ll{kind}", [
        _choice(negative, '"-"', f'"{sign}"'),
        width_given,
        size,
    ]


def _without_nans_sign(emitter: CExpressions, x: Doc) -> Doc:
    return call(emitter.helper("printed", FLOAT64, {"x": FLOAT64}, "x != x ? fabs(x) : x"), [x])


def _plain_float(emitter: CExpressions, dtype: DType, x: Doc) -> tuple[str, list[Doc]]:
    if dtype is not FLOAT64:
        wide = emitter.cast(dtype, FLOAT64, Doc(["x"])).text
        narrowed = emitter.cast(dtype, FLOAT64, emitter.cast(FLOAT64, dtype, Doc(["rounded"]))).text
        search = _SHORTEST.format(wide=wide, narrowed=narrowed)
        x = call(emitter.helper("shortest", FLOAT64, {"x": dtype}, "best", search), [x])
    digits = templates.digits_shown(dtype)
    is_whole = emitter.helper(
        "is_whole", ir.BOOL, {"x": FLOAT64, "limit": FLOAT64}, "fabs(x) < limit && x == rint(x)"
    )
    point = _choice(call(is_whole, [x, f"1e{digits}"]), '".0"', '""')
    return f"%.{digits}g%s", [_without_nans_sign(emitter, x), point]

from tirx.backend.cuda.ptx.families import RUBIN, Family

family = entry = Family("Floating arithmetic")

_MODES = "rn|rz|rm|rp"
_DOUBLE = "f64 bars ftz sat approx full NaN xorsign abs"
_PAIRS, _ON_PAIRS = f"{_DOUBLE}; f32x2 bars sat", {"f32x2": "100"}
_TYPES = "type=f32|f64"
_NARROW = "type=f32 atype=f16|bf16"

for _name, _doc in (("add", "Add."), ("sub", "Subtract `b` from `a`."), ("mul", "Multiply.")):
    entry(
        _name,
        f"{_name} rnd?={_MODES} ftz? sat? {_TYPES}|f32x2",
        ">d, a, b",
        _doc,
        _PAIRS,
        _ON_PAIRS,
    )
entry(
    "fma",
    f"fma rnd={_MODES} ftz? sat? {_TYPES}|f32x2",
    ">d, a, b, c",
    "`a * b + c`, rounded once.",
    _PAIRS,
    _ON_PAIRS,
)
entry("mad", f"mad rnd={_MODES} ftz? sat? {_TYPES}", ">d, a, b, c", "The same as `fma`.", _DOUBLE)
entry("div", f"div rnd={_MODES}|approx|full ftz? {_TYPES}", ">d, a, b", "`a / b`.", _DOUBLE)
entry("rcp", f"rcp rnd={_MODES}|approx ftz? {_TYPES}", ">d, a", "`1 / a`.", "f64+approx needs ftz")
entry("sqrt", f"sqrt rnd={_MODES}|approx ftz? {_TYPES}", ">d, a", "The square root.", _DOUBLE)
entry("rsqrt", f"rsqrt rnd=approx ftz? {_TYPES}", ">d, a", "Approximately `1 / sqrt(a)`.")
entry("abs", f"abs ftz? {_TYPES}", ">d, a", "The absolute value.", _DOUBLE)
entry("neg", f"neg ftz? {_TYPES}", ">d, a", "Change the sign.", _DOUBLE)
entry("copysign", f"copysign {_TYPES}", ">d, a, b", "The size of `b` with the sign of `a`.")
for _name, _which in (("min", "small"), ("max", "larg")):
    entry(
        _name,
        f"{_name} ftz? nan?=NaN xorsign? abs? {_TYPES}",
        ">d, a, b",
        f"The {_which}er operand. A NaN is ignored, unless `.NaN` is given.",
        f"{_DOUBLE}; xorsign needs abs; abs needs xorsign",
        {"NaN": "80", "xorsign": "86"},
    )
    entry(
        f"{_name}3",
        f"{_name} ftz? nan?=NaN abs? type=f32",
        ">d, a, b, c",
        f"The {_which}est of three operands.",
        targets="100",
    )
entry("sin", "sin rnd=approx ftz? type=f32", ">d, a", "Approximately the sine of `a` radians.")
entry("cos", "cos rnd=approx ftz? type=f32", ">d, a", "Approximately the cosine of `a` radians.")
for _name, _what in (("sin", "sine"), ("cos", "cosine")):
    entry(
        f"{_name}_turns",
        f"{_name} rnd=approx unit=2pi ftz type=f32",
        ">d, a",
        f"Approximately the {_what} of `a` whole turns.",
        targets="ptx9.5",
    )
entry("lg2", "lg2 rnd=approx ftz? type=f32", ">d, a", "Approximately the logarithm to base 2.")
entry("ex2", "ex2 rnd=approx ftz? type=f32", ">d, a", "Approximately 2 to the power `a`.")
entry("tanh", "tanh rnd=approx type=f32", ">d, a", "Approximately the hyperbolic tangent.")

for _name, _doc in (("add", "Add a float to"), ("sub", "Subtract a float from")):
    entry(
        f"{_name}_mixed",
        f"{_name} rnd?={_MODES} sat? {_NARROW}",
        ">d, a:atype, b",
        f"{_doc} a 16-bit float.",
        targets="100",
    )
entry(
    "fma_mixed",
    f"fma rnd={_MODES} sat? {_NARROW}",
    ">d, a:atype, b:atype, c",
    "Add a float to the product of two 16-bit floats, rounding once.",
    targets="100",
)

_HALF_PAIRS, _THREE = "f16x2|bf16x2", ">d:dtype, a:atype, b:btype"
for _name, _verb in (("add", "Add"), ("sub", "Subtract")):
    entry(
        f"{_name}_widening_pairs",
        f"{_name} rnd?={_MODES} dtype=f32x2 atype={_HALF_PAIRS} btype=f32x2",
        _THREE,
        f"{_verb} pairs, of which the first has 16-bit floats.",
        targets=RUBIN,
    )
for _name, _verb in (("add", "Add"), ("sub", "Subtract"), ("mul", "Multiply")):
    entry(
        f"{_name}_narrowing_pairs",
        f"{_name} rnd=rz ftz? dtype={_HALF_PAIRS} atype=f32x2 btype=f32x2",
        _THREE,
        f"{_verb} pairs of floats, giving a pair of 16-bit floats.",
        "f16x2 needs ftz; bf16x2 bars ftz",
        RUBIN,
    )
entry(
    "mul_mixed_pairs",
    f"mul dtype={_HALF_PAIRS} atype={_HALF_PAIRS} btype={_HALF_PAIRS}",
    _THREE,
    "Multiply a pair of float16 and a pair of bfloat16.",
    "dtype=f16x2 needs atype=f16x2+btype=bf16x2; dtype=bf16x2 needs atype=bf16x2+btype=f16x2",
    RUBIN,
)
entry(
    "fma_widening_pairs",
    f"fma rnd={_MODES} dtype=f32x2 atype={_HALF_PAIRS} btype=f32x2 ctype=f32x2",
    f"{_THREE}, c:ctype",
    "`a * b + c` on pairs, where `a` has 16-bit floats.",
    targets=RUBIN,
)

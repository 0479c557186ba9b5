from tirx.backend.cuda.ptx.families import Family

family = entry = Family("Arithmetic on 16-bit floats, singly or two to a register")

_TYPES = "type=f16|f16x2|bf16|bf16x2"
_BRAIN = "bf16* bars ftz sat"

for _name, _doc in (("add", "Add."), ("sub", "Subtract `b` from `a`."), ("mul", "Multiply.")):
    entry(
        f"{_name}_half",
        f"{_name} rnd?=rn ftz? sat? {_TYPES}",
        ">d, a, b",
        _doc,
        _BRAIN,
        {"bf16*": "90"},
    )
entry(
    "fma_half",
    f"fma rnd=rn ftz? sat? oob? relu? {_TYPES}",
    ">d, a, b, c",
    "`a * b + c`, rounded once.",
    f"{_BRAIN}; sat bars relu; oob bars ftz",
    {"bf16* relu": "80", "oob": "90"},
)
entry("abs_half", f"abs ftz? {_TYPES}", ">d, a", "The absolute value.", _BRAIN, {"bf16*": "80"})
entry("neg_half", f"neg ftz? {_TYPES}", ">d, a", "Change the sign.", _BRAIN, {"bf16*": "80"})
for _name, _which in (("min", "smaller"), ("max", "larger")):
    entry(
        f"{_name}_half",
        f"{_name} ftz? nan?=NaN xorsign? abs? {_TYPES}",
        ">d, a, b",
        f"The {_which} operand. A NaN is ignored, unless `.NaN` is given.",
        f"{_BRAIN}; xorsign needs abs; abs needs xorsign",
        {"": "80", "xorsign": "86"},
    )
entry(
    "tanh_half",
    f"tanh rnd=approx {_TYPES}",
    ">d, a",
    "Approximately the hyperbolic tangent.",
    targets={"bf16*": "90"},
)
entry(
    "ex2_half",
    f"ex2 rnd=approx ftz? {_TYPES}",
    ">d, a",
    "Approximately 2 to the power `a`.",
    "bf16* needs ftz; f16* bars ftz",
    {"bf16*": "90"},
)

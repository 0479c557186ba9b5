"""Each mistake is reported with its code, on its own range."""

import textwrap

import pytest

from support import assert_marked, failure, function
from tirx import ir
from tirx.script import from_source
from tirx.script import tirx as T

HEAD = (
    '@T.function\ndef f(A: T.Tensor((8,), "float32"), M: T.Tensor((4, 4), "int32"), k: T.int32):\n'
)

CASES = """
A[0] = M[1] + 1
#      ^^^^ rank-mismatch: `M` has 2 axes but is given 1 index

A[0] = A[A[1]]
#      ^^^^^^^ type-mismatch: an index is an integer

A[0] = A + 1
#      ^^^^^ type-mismatch: `A` is a tensor

A[0] = k / 2
#      ^^^^^ type-mismatch: use `//`

A[0] = A[1] << 2
#      ^^^^^^^^^ type-mismatch: `<<` takes integers

A[0] = max(A[1], 0)
#      ^^^^^^^^^^^^ type-mismatch: T.max

A[0] = k ** 2
#      ^^^^^^ unsupported-syntax: T.pow

A[0] = None + k
#      ^^^^^^^^ type-mismatch: not None

A[0] = 1 if k and k > 1 else 2
#           ^^^^^^^^^^^ type-mismatch: `k != 0`

total = A[0]; A[1] = totl
#                    ^^^^ undefined-name: did you mean `total`?

A[0] = T.sqrtt(A[1])
#      ^^^^^^^ undefined-name: did you mean `T.sqrt`?

A[0] = T.exp(A[1], 2)
#      ^^^^^^^^^^^^^^ bad-call: `exp` takes 1 positional argument

A[0] = T.float16(1e9)
#      ^^^^^^^^^^^^^^ literal-overflow: 65504

A[0] = T.uint8(256)
#      ^^^^^^^^^^^^ literal-overflow: 0 to 255

A[0] = 1 // 0
#      ^^^^^^ division-by-zero: by zero

A[0] = T.cuda.thread_idx("x")
#      ^^^^^^^^^^^^^^^^^^^^^^ wrong-side: only inside a kernel

A[0] = T.cuda.bmma_sync()
#      ^^^^^^^^^^^^^^^^ not-supported: `T.cuda.bmma_sync`

x = 0
if k > 0:
    x = 1
#   ^^^^^ bad-assignment: `x: T.int32 = ...`
M[0, 0] = x

x = 0
for i in range(4):
    x += i
#   ^^^^^^ bad-assignment: this value is lost

for i in range(4):
    last = i
M[0, 0] = last
#         ^^^^ out-of-scope: a block that has ended

if k in (1, 2):
#  ^^^^^^^^^^^ unsupported-syntax: `or`
    pass

if k > 0:
    for i in (1, 2):
#   ^^^^^^^^^^^^^^^ unsupported-syntax: cannot go over a `tuple`
        pass

if k > 0:
    return
#   ^^^^^^ unsupported-syntax: `return 0`

for i in range(0, 4, 0.5):
#        ^^^^^^^^^^^^^^^^ type-mismatch: bounds are integers
    pass

for i in T.parallel(4):
    break
#   ^^^^^ unsupported-syntax: a parallel loop

if k > 0:
    T.cuda.cta_sync
#   ^^^^^^^^^^^^^^^ bad-call: parentheses

if k > 0:
    del k
#   ^^^^^ unsupported-syntax: this kind of statement

A[0] = (1 +)
#          ^ syntax-error: invalid syntax

T.device_entry(launch=T.cuda.LaunchConfig(grid=1, threads=2))
#                     ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^ bad-call: `threads`

T.device_entry(launch=T.cuda.LaunchConfig(grid=M[0, 0], block=1))
#                                              ^^^^^^^ wrong-side: this runs on the host

total: T.int32 = 0
with T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=1)):
    total += 1
#   ^^^^^^^^^^ wrong-side: `total` belongs to the host

T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=1))
S = T.alloc_shared((k,), "int32")
#   ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^ type-mismatch: must be known

T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=1))
if k > 0:
    T.ptx.fma.f32(A[0], A[1], A[2], A[3])
#   ^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^^ ptx-form: legal form is `fma.rn.f32`

T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=1))
if k > 0:
    T.ptx.add.u32(k, 1, 2)
#   ^^^^^^^^^^^^^^^^^^^^^^ ptx-operand: must be a mutable scalar

T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=1))
if k > 0:
    T.ptx.add.f32(A[0], k, 2)
#   ^^^^^^^^^^^^^^^^^^^^^^^^^ ptx-operand: `a` of `add.f32` is float32, not int32
"""


@pytest.mark.parametrize(
    "body", CASES.strip().split("\n\n"), ids=lambda body: body.split(": ")[-1][:30]
)
def test_the_error_is_on_the_range_that_made_it(body):
    assert_marked(HEAD + textwrap.indent(body, "    "))


def test_the_code_frame_lines_up_under_wide_characters():
    got = failure(function, 'A: T.Tensor((n,), "int32")', "成绩 = A[0]\nA[成绩] = 学号")
    assert str(got).splitlines()[2:] == [" 4 |     A[成绩] = 学号", "   |               ^^^^"]


def test_an_error_in_a_helper_shows_the_call_that_led_there():
    got = failure(
        from_source,
        "def first(A):\n    return A[0, 0]\n"
        '@T.function\ndef f(A: T.Tensor((8,), "int32")):\n    A[1] = first(A)\n',
    )
    assert [loc.line for loc in got.loc.chain()] == [2, 5]
    assert "called from here" in str(got)


def test_a_size_that_no_parameter_gives_is_refused():
    got = failure(function, 'A: T.Tensor((4,), "int32")', "A[0] = n")
    assert (got.code, got.line) == ("out-of-scope", 3)


def test_the_verifier_checks_ir_made_by_hand():
    x = ir.Var("x", T.int32)
    bind, use = ir.Bind(x, T.int32(1)), ir.Evaluate(x)
    inner = ir.If(ir.as_expr(True), ir.SeqStmt((bind,)), ir.SeqStmt())
    for body, words in [
        ((use, bind), "has no value"),
        ((bind, bind), "defined twice"),
        ((inner, use), "outside the block"),
        ((ir.Break(),), "outside a loop"),
    ]:
        assert words in failure(ir.verify, ir.Function("f", (), ir.SeqStmt(body))).message
    assert failure(ir.Add, x, T.int64(1)).code == "type-mismatch"


@pytest.mark.parametrize(
    "line",
    [
        "T.device_entry(launch=T.cuda.LaunchConfig(grid=T.Ramp(0, 1, 4), block=32))",
        'r = T.alloc_local((T.Ramp(0, 1, 4),), "int32")',
    ],
)
def test_an_extent_is_not_a_vector(line):
    found = failure(function, 'A: T.Tensor((4,), "int32")', line)
    assert (found.code, found.line) == ("type-mismatch", 3)

"""A file for GT4Py loads, is checked and runs as it is, with GT4Py's meaning."""

import json
import sys
import textwrap

import numpy as np
import pytest

import tirx
from lsp_client import editor
from support import command, failure
from test_stencils import field, parallel

HEAD = """\
import numpy as np
import gt4py.storage as gt_storage
from gt4py.cartesian import gtscript
from gt4py.cartesian.gtscript import Field
"""
PARAMS = "a: Field[float], out: Field[float]"
COPY = f"def copy({PARAMS}):\n    with computation(PARALLEL), interval(...):\n        out = a\n"


@pytest.fixture
def load(tmp_path_factory):
    def loaded(text, head=HEAD):
        (path := tmp_path_factory.mktemp("gt4py") / "k.py").write_text(head + textwrap.dedent(text))
        return tirx.load(path)

    return loaded


@pytest.fixture
def build(load):
    def built(body, params=PARAMS, options=""):
        lines = textwrap.indent(body, "    ")
        return load(f"@gtscript.stencil('numpy', {options})\ndef f({params}):\n{lines}\n").f

    return built


def ran(f, *args, **keywords):
    assert not tirx.run(f, *args, device="sim", **keywords).findings
    return args[-1]


@pytest.mark.parametrize(
    ("imports", "prefix"),
    [
        ("import gt4py.cartesian.gtscript as gs", "gs."),
        ("import gt4py.cartesian.gtscript", "gt4py.cartesian.gtscript."),
        ("from gt4py import cartesian", "cartesian.gtscript."),
        ("from gt4py.cartesian.gtscript import *", ""),
    ],
)
def test_each_way_of_importing(load, imports, prefix):
    text = f"@{prefix}stencil(backend='debug')\n{COPY.replace('Field', f'{prefix}Field')}"
    a = field(2, 2, 2)
    assert (ran(load(text, f"{imports}\n").copy, a, a * 0) == a).all()
    assert "gt4py" not in sys.modules


def test_a_whole_script(load):
    file = load("""
        @gtscript.function
        def along(x):
            from gt4py.cartesian.__externals__ import AXIS
            return x[AXIS + 1] - x

        def make(real):
            def definition(
                a: Field["wide"], out: Field[real], spare: Field[real] = None, *, by: real
            ):
                from __gtscript__ import PARALLEL, computation, horizontal, interval, region
                from __externals__ import EDGE, SPARE
                compile_assert(not SPARE)
                with computation(PARALLEL), interval(...):
                    change: float = along(a)
                    out = by * change
                    if __INLINED(SPARE):
                        out += spare
                    with horizontal(region[EDGE, :]):
                        out = -1
            return definition

        built, info = {}, {}
        f = gtscript.stencil(
            backend="gt:gpu", definition=make(np.float32), name="model.f", rebuild=True,
            externals={"AXIS": gtscript.J, "EDGE": gtscript.I[-1], "SPARE": False},
            dtypes={"wide": np.float64}, build_info=built, verbose=True,
        )
        a = gt_storage.from_array(np.arange(8).reshape(2, 4, 1) ** 2, backend="gt:gpu")
        out = gt_storage.zeros((2, 4, 1), np.float32, backend="gt:gpu", aligned_index=(1, 1, 0))
        f(a, out, by=np.float32(2), exec_info=info, validate_args=False)
    """)
    assert file.out.get()[..., 0].tolist() == [[2, 6, 10, 0], [-1, -1, -1, 0]]
    assert file.info["domain"] == (2, 3, 1) and "parse_time" in file.built
    assert file.info["call_start_time"] < file.info["run_start_time"] < file.info["run_end_time"]
    assert file.f.options["name"] == "f" and file.f.field_info["a"].boundary[1] == (0, 1)


def test_storages(load):
    storage, gtscript = (file := load("")).gt_storage, file.gtscript
    made = storage.full((2, 3), 7, (np.int32, (4,)), backend="dace:cpu", dimensions=gtscript.IJ)
    assert (made.shape, made.dtype, made.sum()) == ((2, 3, 4), np.int32, 168)
    assert storage.from_array([1, 2], backend="numpy").dtype == np.float64
    assert "numpy" in failure(storage.ones, (2,), backend="nunpy").help
    assert "2 axes" in failure(storage.ones, (2,), backend="numpy", aligned_index=(0, 0)).message
    assert "end with" in failure(storage.from_array, [1, 2], (float, (3,)), backend="numpy").message


def test_the_origin_is_zero_unless_it_is_given(build):
    f, a = build(parallel("out = a[-1, 0, 0]")), field(4, 2, 2)
    assert "needs an origin of 1 or more along I" in failure(f, a, a * 0).message
    assert (ran(f, a, a * 0, origin=(1, 0, 0))[1:] == a[:-1]).all()

    class Wrapped:
        __array_interface__ = a.T.__array_interface__
        __gt_dims__, __gt_origin__ = "KJI", (1, 0, 0)

    # `a` is never read at its own last point, so the domain is one longer than is left of it.
    assert (ran(f, Wrapped(), a * 0) == a).all()


def test_the_default_domain_leaves_out_what_the_intervals_do(build):
    f, a = build("with computation(PARALLEL), interval(0, -1):\n    out = a"), field(2, 2, 3)
    assert (ran(f, a, a * 0) == a).all()
    assert (ran(f.module(), a, a * 0) == a).all()
    assert "has 3 points along K, but needs 4" in failure(f, a, a * 0, domain=(2, 2, 5)).message


@pytest.mark.parametrize(
    ("lines", "options", "want"),
    [
        (["out = 1 / 3"], "", np.float32(1 / 3)),
        (["out = 0.1"], "literal_float_precision=32", np.float32(0.1)),
        (["out = 0.1"], "dtypes={float: np.float32}", np.float32(0.1)),
        (["out = 3 ** int(a + 37) - 3 ** 39"], "", 0),
        (["t = 0", "t = a + 0.5", "out = t"], "", 2),
        (["t = a", "u = 5.0", "t, u = u, t", "out = u"], "", 5),
        (["out = min(sqrt(-a), 1.0)"], "", np.nan),
        (["out = (a + 0.1) * (a + 0.1) - 2.1 * 2.1"], "", 0),
    ],
)
def test_gt4py_s_own_arithmetic(build, lines, options, want):
    out = ran(build(parallel(*lines), options=options), np.full((1, 1, 1), 2.0), field(1, 1, 1))
    np.testing.assert_array_equal(out.item(), float(want))


def test_parallel_intervals_run_in_order(build):
    body = "with computation(PARALLEL):\n    with interval(0, 1):\n        out = a + 1\n"
    f = build(body + "    with interval(1, 2):\n        out = out[0, 0, -1] * 2")
    assert ran(f, np.ones((1, 1, 2)), np.zeros((1, 1, 2))).ravel().tolist() == [2, 4]


@pytest.mark.native
def test_arguments_that_share_memory(build):
    f, a = build(parallel("out = a + 1", "out = out * a")), field(2, 2, 2, 2)
    want = a.copy()
    want[..., 1] = (a[..., 0] + 1) * a[..., 0]
    f(a[..., 0], a[..., 1])
    np.testing.assert_array_equal(a, want)
    f(a[..., 0], a[..., 0])
    np.testing.assert_array_equal(a[..., 0], (want[..., 0] + 1) ** 2)
    b = field(3, 1, 1)
    assert "overlaps a part" in failure(f, b, b, origin={"a": (1, 0, 0)}).message
    f(b, (flipped := b * 0)[::-1])
    np.testing.assert_array_equal(flipped[::-1], (b + 1) * b)


@pytest.mark.parametrize("offsets", [(1, 0, 0), (0, 0, 1)])
def test_one_array_can_be_read_at_an_offset_and_written(build, offsets):
    f, a = build(parallel(f"out = a{list(offsets)}", f"out += a{list(offsets)}")), field(4, 2, 4)
    here, there = tuple(slice(-n or None) for n in offsets), tuple(slice(n, None) for n in offsets)
    want = a.copy()
    want[here] = want[there].copy()
    want[here] = want[here] + want[there]
    np.testing.assert_array_equal(ran(f, a, a), want)
    f = build(parallel("while out < 1:", f"    out = a{list(offsets)} + 1"))
    assert "`a` is `out`, so" in failure(f, a, a).message


def test_a_temporary_that_may_be_unset_is_a_warning_until_it_is(build):
    f, a = build(parallel("if a > 0:", "    t = a", "out = t")), field(2, 2, 2)
    assert [(each.code, each.severity) for each in f.unchecked] == [
        ("uninitialized-read", "warning")
    ]
    assert (ran(f, a, a * 0) == a).all()
    assert "nothing has written" in failure(f, -a, a * 0).message


def test_a_lazy_stencil_can_wait(load):
    wrong = COPY.replace("= a", "= b")
    assert failure(load, f"@gtscript.lazy_stencil()\n{wrong}").code == "undefined-name"
    late = load(f"@gtscript.lazy_stencil(backend='numpy', check_syntax=False)\n{wrong}").copy
    assert failure(late, field(1, 1, 1), field(1, 1, 1)).code == "undefined-name"
    right = load(f"@gtscript.lazy_stencil(backend='numpy', check_syntax=False)\n{COPY}").copy
    assert ran(right, np.ones((1, 1, 1)), np.zeros((1, 1, 1))) == 1


@pytest.mark.parametrize(
    ("text", "line", "says"),
    [
        (f"@gtscript.stencil\n{COPY}", 5, "bad-call: needs a backend"),
        (f"@gtscript.stencil('gt:cpu_ifrst')\n{COPY}", 5, "bad-target: gt:cpu_ifirst"),
        (f"@gtscript.stencil('numpy', externals=3)\n{COPY}", 5, "bad-call: is a dict"),
        ("@gtscript.stencil('numpy')\ndef f(a): pass", 6, "type-mismatch: needs a hint"),
        ("@gtscript.stencil('numpy')\ndef f(a: Field['real']): pass", 6, "type-mismatch: `real`"),
        ("from gt4py.cartesian.gtscript import stencl", 5, "undefined-name: stencil"),
        ("import gt4py.next as gtx\ngtx.Dimension('I')", 6, "not-supported: `gt4py.next`"),
        ("from gt4py.cartesian import config\nconfig.build_settings", 6, "not-supported: config"),
    ],
)
def test_a_mistake_is_refused_on_its_line(load, text, line, says):
    got, (code, _, words) = failure(load, text), says.partition(": ")
    assert (got.code, got.line) == (code, line) and words in f"{got.message} {got.help}", str(got)


FILES = {
    "called.py": HEAD
    + f"""
def make(real):
    def definition(a: Field[real]):
        with computation(PARALLEL), interval(...):
            a = sqr(a)
    return definition

{COPY}
fine = gtscript.stencil(backend="numpy", definition=copy)
wrong = gtscript.stencil("numpy")(make(float))
raise SystemExit("this is not run")
""",
    "decorated.py": HEAD
    + f"""
def helpers(scale):
    @gtscript.function
    def scaled(x):
        return scale * x[0, 0, 0]

@gtscript.lazy_stencil(backend="dace:gpu")
{COPY.replace("= a", "= a[0, 0]")}
copy(1 / 0)  # the checker runs no stencil

def idle(backend):
    @gtscript.stencil(backend=backend)
{textwrap.indent(COPY, "    ")}
""",
    "other.py": "import gt4py.next as gtx\n\n@gtx.field_operator\ndef f(a):\n    return a\n",
}


@pytest.mark.slow
def test_the_checker_and_the_command(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    found = json.loads(command("check", ".", "--format", "json", cwd=tmp_path).stdout)
    assert [(each["path"][-8:], each["line"], each["code"]) for each in found] == [
        ("alled.py", 9, "undefined-name"),
        ("rated.py", 14, "rank-mismatch"),
        ("rated.py", 20, "not-built"),
        ("other.py", 1, "not-analysed"),
    ]
    (tmp_path / "k.py").write_text(f"{HEAD}{COPY}f = gtscript.stencil('gt:gpu', copy)\n")
    assert "no findings" in command("run", "k.py", cwd=tmp_path).stdout


@pytest.mark.slow
def test_the_editor_follows_a_definition_that_a_call_builds(tmp_path):
    built = f"{HEAD}{COPY}\nf = gtscript.stencil('gt:gpu', copy)\n"
    with editor(tmp_path, "--trust") as client:
        assert client.edit(built) == []
        assert "Field[IJK, float64]" in client.ask("hover", "out = a")["contents"]["value"]
        assert {each["range"]["start"]["line"] for each in client.ask("codeLens")} == {8}
        assert [each["name"] for each in client.ask("documentSymbol")] == ["copy"]
        for text, code in (
            (built.replace("= a", "= b"), "undefined-name"),
            (HEAD + COPY, "not-built"),
        ):
            assert [each["code"] for each in client.edit(text)] == [code]

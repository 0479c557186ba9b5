"""Checking a file: going on after errors, running only what is needed, and the command."""

import json
import textwrap

import pytest

import tirx
from mutants import KERNELS, check, errors
from support import command
from tirx.script import from_source

IMPORT = "from tirx.script import tirx as T\n"
FAULTY = """\
@T.function
def f(A: T.Tensor((N,), "int32")):
    A[4] = 1
"""


def assert_as_marked(path, text):
    text = IMPORT + textwrap.dedent(text)
    lines = enumerate(text.split("\n"), 1)
    want = [(line.partition("  # ")[2], number) for number, line in lines if "  # " in line]
    found = [each for each in check(path, text) if each.severity != "hint"]
    assert sorted((each.code, each.line) for each in found) == sorted(want), "\n".join(
        map(str, found)
    )
    return found


@pytest.mark.parametrize(
    "text",
    [
        """
        @T.function
        def f(A: T.Tensor((4,), "flaot32"), B: T.Tensor((4,), "float32")):  # type-mismatch
            x = A[0]
            y = nothing  # undefined-name
            B[0] = x + y
            for i in (1, 2):  # unsupported-syntax
                B[i] = B[0, 0]  # rank-mismatch
                if i:
                    break
            while missing:  # undefined-name
                B[1.5] = 0  # type-mismatch
            with oops as z:  # undefined-name
                B[z] = T.sinn(B[0])  # undefined-name
            try:  # unsupported-syntax
                w = 1
            finally:
                pass
            if T.constexpr(absent):  # undefined-name
                v = 1
            B[w] = v
        """,
        """
        @T.function
        def f(A: T.Tensor((64,), "float32")):
            with T.device_entry(launch=T.cuda.LaunchConfig(grid=1)):  # bad-call
                A[T.cuda.thread_idx("w")] = 0  # bad-call
            with T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=64)):
                t = T.cuda.thread_idx("x")
                S = T.alloc_shared((64,), "float32")
                S[t] = A[t, t]  # rank-mismatch
                T.cuda.barrier()  # undefined-name
                A[t] = S[63 - t]
                A[t + 64] = 0  # out-of-bounds
        """,
        """
        @T.inline
        def half(x):
            return x // 2.0  # type-mismatch
        @T.inline
        def forever(x):
            forever(x)  # too-large
            forever(x)
        @T.function(private=True)
        def g(x: T.int32) -> T.int32:
            return x + y  # undefined-name
        @T.function
        def f(A: T.Tensor((4,), "int32")):
            a = half(A[0])
            A[a] = half(A[1]) + g(1)
            A[1] = g(2)
            A[4] = 0  # out-of-bounds
        @T.function
        def h(A: T.Tensor((4,), "int32")):
            forever(A)
        """,
        """
        @T.ir_module
        class M:
            @T.function
            def main(A: T.Tensor((4,), "int32")):
                M.other(A)
                M.third(A)  # undefined-name
                A[-1] = 0  # out-of-bounds
            @T.function
            def other(A: T.Tensor((4,), "int32")):
                A[0] = A  # type-mismatch
        """,
        """
        def make(width, dtype):
            @T.function
            def f(A: T.Tensor((width,), dtype), B: T.Tensor((4,), "int32")):  # not-built
                A[width] = T.expp(A[0])  # undefined-name
                T.ptx.fma.f32(A[0], A[0], A[0], A[0])  # ptx-form
                B[0, 0] = widht  # undefined-name
                B[1] = width
                B[1, 1] = 0  # rank-mismatch
            return f
        """,
        """
        with T.IRBuilder() as builder, T.function_():
            A = T.arg_("A", T.Tensor((8,), "int32"))
            with T.serial(9) as i:
                T.assign(A[i], 0)  # out-of-bounds
        f = builder.get()
        """,
        """
        SIZE = 4 +  # syntax-error
        @T.function
        def f(A: T.Tensor((SIZE,), "int32")):
            A[0] = 1
        @T.function
        def g(A: T.Tensor((4,), "int32")  # syntax-error
            A[9] = 1
        @T.function
        def h(A: T.Tensor((4,), "int32")):
            x = A[  # syntax-error
            if x >  # syntax-error
                A[0] = 1
            else:
                A[1] = z  # undefined-name
        """,
    ],
)
def test_every_independent_error_is_found_and_no_other(text, tmp_path):
    assert_as_marked(tmp_path / "k.py", text)


def test_a_definition_raises_all_its_errors_at_once():
    with pytest.raises(tirx.TirxError) as caught:
        from_source(
            "@T.function\ndef f(A: T.Tensor((4,))):\n    x = y\n    A[x] = 1\n    A[0, 0] = 1"
        )
    assert [each.line for each in caught.value.diagnostics] == [3, 5]


def test_an_error_in_a_factory_comes_with_the_calls_that_led_there(tmp_path):
    (found,) = assert_as_marked(
        tmp_path / "k.py",
        """
        @T.inline
        def put(A, at):
            A[at] = 1  # out-of-bounds
        def make(at):
            @T.function
            def f(A: T.Tensor((4,), "int32")):
                put(A, at)
            return f
        good = make(3)
        table = {at: make(at) for at in (4,)}
        """,
    )
    assert [label.loc.line for label in found.labels()][:2] == [9, 12]


@pytest.mark.parametrize("path", KERNELS, ids=lambda path: path.stem)
def test_a_half_typed_line_gets_errors_only_on_itself(path):
    lines = path.read_text().split("\n")
    start = next(
        at for at, line in enumerate(lines) if "T.device_entry" in line or "T.grid" in line
    )
    end = next(at for at, line in enumerate(lines) if line.startswith("def example"))
    tried = 0
    for at in range(start, end):
        cut = lines[at][: len(lines[at]) * 3 // 4]
        if "=" in cut or "(" in cut:
            found = errors(path, "\n".join([*lines[:at], cut, *lines[at + 1 :]]))
            if any(each.code == "syntax-error" for each in found):
                tried += 1
                assert [each.code for each in found] == ["syntax-error"], f"{cut}\n{found[-1]}"
    assert tried


@pytest.mark.parametrize(
    "setup",
    [
        "N = 4\nmodel = train()\nfor i in range(9):\n    train()",
        "import absent, math\nfrom gone import thing\nN = int(math.sqrt(16))\nthing(absent)",
        "sizes = [2]\nsizes.append(4)\ntrain(sizes)\nN = sizes[-1]",
        "config = {'n': 9}\nconfig['n'] = 4\nN = config['n']",
        "config = {'n': 9}\ndef shrink(c):\n    c.update(n=4)\nshrink(config)\nN = config['n']",
        "N = 9\ndef shrink():\n    global N\n    N = 4\nshrink()",
        "N = 0\nfor step in range(4):\n    N += 1\n    train()",
        "try:\n    from not_installed import N\nexcept ImportError:\n    N = 4",
        "from dataclasses import dataclass\n@dataclass\nclass C:\n    n: int = 4\nN = C().n",
        "A = train()\nN = 4\nif __name__ == '__main__':\n    N = train()",
    ],
)
def test_only_what_kernels_depend_on_is_run(setup, tmp_path):
    train = f"def train(*args):\n    open({str(tmp_path / 'trained')!r}, 'w')\n"
    text = f"{IMPORT}{train}{setup}\n{FAULTY}train(f)\nN = train()\n"
    assert [each.code for each in errors(tmp_path / "k.py", text)] == ["out-of-bounds"]
    assert not (tmp_path / "trained").exists()


def test_a_factory_is_called_but_not_what_uses_its_kernel(tmp_path):
    text = f"{IMPORT}def make(N):\n{textwrap.indent(FAULTY, '    ')}    return f\nexit(make(4))\n"
    assert [each.code for each in errors(tmp_path / "k.py", text)] == ["out-of-bounds"]


def test_an_import_that_a_kernel_needs_is_one_error(tmp_path):
    text = f"{IMPORT}import not_installed\nN = not_installed.N\n{FAULTY}"
    assert [(e.code, e.line) for e in errors(tmp_path / "k.py", text)] == [("import-error", 2)]


def codes(*args, cwd):
    return [
        each["code"]
        for each in json.loads(command("check", "--format", "json", *args, cwd=cwd).stdout)
    ]


def test_settings_choose_the_target_and_what_is_ignored(tmp_path):
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "k.py").write_text(f"{IMPORT}N = 4\n{FAULTY}")
    launch = "T.device_entry(launch=T.cuda.LaunchConfig(grid=1, block=1))"
    newer = FAULTY.replace(
        "A[4] = 1", f"{launch}\n    T.ptx.max.f32(T.local_scalar(), 1.0, 2.0, 3.0)"
    )
    (tmp_path / "k.py").write_text(f"{IMPORT}N = 4\n{newer}")
    assert codes(".", cwd=tmp_path) == ["ptx-arch", "out-of-bounds"]
    project = tmp_path / "pyproject.toml"
    project.write_text('[tool.tirx]\nversion = 1\narch = "sm_100"\nexclude = ["old/"]\n')
    assert codes(".", cwd=tmp_path) == []
    assert codes("k.py", "old/k.py", "--arch", "sm_90", cwd=tmp_path) == ["ptx-arch"]
    done = command("check", "k.py", cwd=tmp_path / "old")
    assert done.returncode == 0 and "`[tool.tirx]` left out 1 file" in done.stdout
    project.write_text('[tool.tirx]\nignore = ["ptx-arch"]\n')
    assert codes(".", cwd=tmp_path) == ["out-of-bounds"]
    project.write_text("[tool.tirx]\nignroe = []\n")
    done = command("check", ".", cwd=tmp_path)
    assert done.returncode == 2 and "pyproject.toml:2" in done.stderr and "`ignore`" in done.stderr


def test_a_notebooks_cells_see_those_before_them(tmp_path):
    sources = [["%pip install x\n", IMPORT, "N = 4"], "%%bash\nexit 1", "!ls\n" + FAULTY]
    cells = [
        {"cell_type": "markdown", "source": "("},
        *({"cell_type": "code", "source": s} for s in sources),
    ]
    (tmp_path / "a,b.ipynb").write_text(json.dumps({"cells": cells}))
    (found,) = json.loads(command("check", "--format", "json", ".", cwd=tmp_path).stdout)
    assert (found["path"], found["cell"], found["line"], found["column"]) == ("a,b.ipynb", 4, 4, 5)
    assert "a,b.ipynb[cell 4]:4:5\n 4 |     A[4] = 1" in command("check", ".", cwd=tmp_path).stdout
    annotation = command("check", "--format", "github", ".", cwd=tmp_path).stdout
    assert annotation.startswith("::error file=a%2Cb.ipynb,title=out-of-bounds::cell 4, line 4: ")


def test_github_annotations_have_the_range_and_one_line_each(tmp_path):
    (tmp_path / "k.py").write_text(f"{IMPORT}N = 4\n{FAULTY.replace('1', 'T.sinn(1)')}")
    done = command("check", "--format", "github", "k.py", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (
        1,
        "::error file=k.py,title=undefined-name,line=5,endLine=5,col=12,endColumn=18::"
        "`T.sinn` does not exist%0Ahelp: did you mean `T.sin`?\n",
    )

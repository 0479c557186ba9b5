"""A file is read as Python reads it, by every route."""

import json
import re

import pytest

import tirx
from support import command

SOURCE = """\
# a kernel
from tirx.script import tirx as T
@T.function
def fill(A: T.Tensor((4,), "int32")):
    for i in range(4):
        größe = 1; A[i, 0] = i
"""


def declaring(encoding):
    return SOURCE.replace("a kernel", f"coding: {encoding}")


ACCEPTED = {
    "plain": SOURCE.encode(),
    "bom_crlf": SOURCE.replace("\n", "\r\n").encode("utf-8-sig"),
    "cr": SOURCE.replace("\n", "\r").encode(),
    "declared": declaring("cp850").encode("cp850"),
    "declared_cr": declaring("cp850").replace("\n", "\r").encode("cp850"),
    "form_feed": SOURCE.replace("a kernel", "\f \u2028").replace("@", "\f@").rstrip().encode(),
}
REFUSED = {  # the bytes, the line and column, and the cause
    "utf16": (SOURCE.encode("utf-16"), 1, 1, "UTF-16"),
    "utf16_unmarked": (SOURCE.encode("utf-16-le"), 1, 1, "UTF-16"),
    "utf16_big_endian": (SOURCE.encode("utf-16-be"), 1, 1, "UTF-16"),
    "utf32": (SOURCE.encode("utf-32"), 1, 1, "UTF-32"),
    "windows": (SOURCE.replace("\n", "\r\n").encode("cp1252"), 6, 11, "0xf6 is not valid in UTF-8"),
    "windows_second_line": (b"#\n# \xe9\n" + SOURCE.encode(), 2, 3, "0xe9 is not valid in UTF-8"),
    "windows_after_bom": (b"\xef\xbb\xbf" + SOURCE.encode("cp1252"), 6, 11, "0xf6"),
    "nul": (SOURCE.replace("= 1", "= \0").encode(), 6, 17, "NUL byte"),
    "misdeclared": (declaring("ascii").encode(), 6, 11, "0xc3 is not valid in the encoding in"),
    "unknown": (b"#!python\n" + declaring("utf-9").encode(), 2, 1, "unknown encoding: utf-9"),
    "not_text": (declaring("hex").encode(), 1, 1, "not a text encoding"),
    "two_encodings": (declaring("latin-1").encode("utf-8-sig"), 1, 1, "byte order mark"),
}


def loading_error(folder, data, is_helper):
    (path := folder / "saved.py").write_bytes(data)
    (folder / "main.py").write_text("import saved\n")
    with pytest.raises(tirx.TirxError) as raised:
        tirx.load(folder / "main.py" if is_helper else path)
    (found,) = raised.value.diagnostics
    assert found.path == str(path)
    return found


@pytest.mark.parametrize("is_helper", [False, True])
@pytest.mark.parametrize("name", ACCEPTED)
def test_a_file_means_the_same_however_it_was_saved(tmp_path, name, is_helper):
    compile(ACCEPTED[name], name, "exec")
    found = loading_error(tmp_path, ACCEPTED[name], is_helper)
    assert (found.code, found.line, found.loc.column) == ("rank-mismatch", 6, 20)
    assert " 6 |         größe = 1; A[i, 0] = i\n   |                    ^" in str(found)


@pytest.mark.parametrize("is_helper", [False, True])
@pytest.mark.parametrize("name", REFUSED)
def test_what_python_refuses_is_refused_with_the_cause(tmp_path, name, is_helper):
    data, line, column, cause = REFUSED[name]
    found = loading_error(tmp_path, data, is_helper)
    assert (found.code, found.line, found.loc.column) == ("syntax-error", line, column)
    assert cause in found.message and found.help
    assert name.startswith("utf") or re.search(rf"^ {line} \| ", str(found), re.M)
    assert loading_error(tmp_path, ACCEPTED["plain"], is_helper).code == "rank-mismatch"


def test_the_checker_reads_files_and_notebooks_in_the_same_way(tmp_path):
    wanted = {f"{name}.py": ("rank-mismatch", 6, 20) for name in ACCEPTED}
    for name, data in ACCEPTED.items():
        (tmp_path / f"{name}.py").write_bytes(data)
    for name, (data, line, column, _) in REFUSED.items():
        (tmp_path / f"{name}.py").write_bytes(data)
        wanted[f"{name}.py"] = ("syntax-error", line, column)
    notebook = json.dumps({"cells": [{"cell_type": "code", "source": SOURCE}]})
    (tmp_path / "bom.ipynb").write_text(notebook, "utf-8-sig")
    (tmp_path / "wide.ipynb").write_text(notebook, "utf-16")
    wanted |= {"bom.ipynb": ("rank-mismatch", 6, 20), "wide.ipynb": ("syntax-error", 1, 1)}
    (tmp_path / "nul.ipynb").write_text(notebook.replace("= 1", r"= \u0000"), "utf-8")
    wanted["nul.ipynb"] = ("syntax-error", 6, 17)
    found = json.loads(command("check", "--format", "json", ".", cwd=tmp_path).stdout)
    assert len(found) == len(wanted)
    assert {each["path"]: (each["code"], each["line"], each["column"]) for each in found} == wanted


def test_a_line_of_a_string_that_looks_like_a_definition_does_not_end_a_kernel(tmp_path):
    (path := tmp_path / "kernel.py").write_text('''\
from tirx.script import tirx as T

@T.function
def kernel(A: T.Tensor((1,), "int32")):
    """Its use:
def caller(): ...
"""
    A[0] = 7

if kernel:
    pass
''')
    assert "A[0] = 7" in tirx.load(path).kernel.script()

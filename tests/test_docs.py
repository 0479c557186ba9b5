"""The manual's code runs, prints what it says, and its links lead somewhere."""

import re
import subprocess
import sys
from unittest import mock

import pytest

import tirx
from support import ROOT
from tirx.backend.cuda.ptx.table import TABLE
from tirx.script.dialects import dialect_of

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
SHOWN_OUTPUT = re.compile(r"^print\(.*\n((?:# .*\n)+)", re.MULTILINE)
# The catalogue's examples are wrong on purpose, and have a test of their own.
WITH_CODE = [p for p in PAGES if CODE.search(p.read_text("utf-8")) and p.stem != "diagnostics"]


@pytest.mark.parametrize("page", WITH_CODE, ids=lambda page: page.stem)
@mock.patch.dict(TABLE)  # a page adds an instruction
def test_a_page_runs_from_top_to_bottom(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(CODE.findall(page.read_text("utf-8")))
    (tmp_path / "page.py").write_text(code, "utf-8")
    if dialect_of(str(tmp_path / "page.py"), code).is_native:
        module = tirx.load(tmp_path / "page.py")
        assert any(type(value).__module__.startswith("tirx.") for value in vars(module).values())
        printed = capsys.readouterr().out
    else:  # Apache TVM cannot share this process with the reference
        assert SHOWN_OUTPUT.search(code)
        printed = subprocess.check_output([sys.executable, "page.py"], encoding="utf-8")
    for shown in SHOWN_OUTPUT.findall(code):
        assert re.sub(r"^# ", "", shown, flags=re.MULTILINE) in printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
            assert anchor in slugs, link

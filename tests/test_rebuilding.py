"""An edit builds only what it can change, and gives the answer that a fresh check would."""

import random
import textwrap

import pytest

from mutants import check
from support import seeds
from tirx.ide import Document
from tirx.ide.parts import Parts
from tirx.ide.services import Services
from tirx.ide.settings import Settings
from tirx.script.dialects import NATIVE

IMPORT = "from tirx.script import tirx as T\n"


def kernel(name, statement, decorator="@T.function"):
    return f'{decorator}\ndef {name}(A: T.Tensor((4,), "int32")):\n    {statement}\n\n\n'


def factory(name, statement):
    inner = textwrap.indent(kernel("made", statement).strip(), "    ")
    return f"def {name}(n):\n{inner}\n    return made\n\n\n"


@pytest.fixture
def services(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # so that it is changed back
    return Services(NATIVE, lambda line: None, lambda found: None)


def test_an_edit_builds_only_what_it_can_change(tmp_path, services):
    (sizes := tmp_path / "sizes.py").write_text("K = 1\nLOG = 'log'\n")
    (data := tmp_path / "at.txt").write_text("1")
    text = (
        f"{IMPORT}from functools import cache\nfrom pathlib import Path\nfrom sizes import K\n"
        "N = 1\nAT = int(Path('at.txt').read_text())\n"
        "def seen(name):\n    with open('log', 'a') as log:\n"
        "        log.write(name)\n    return 0\n"
        + kernel("one", "A[N] = seen('a')")
        + kernel("two", "A[K + AT] = seen('b')")
        + f"@cache\n{factory('make', 'A[n] = seen(str(n))')}"
        + f"@cache\n{factory('other', 'A[0] = seen(n)')}"
        + "three = make(2)\nfour = make(3)\nfive = other('e')\nALL = [one, two, three]\n"
        + "def main():\n    one(two)\nif __name__ == '__main__':\n    N = main()\n"
    )

    def built(text, **settings):
        (log := tmp_path / "log").write_text("")
        found = services.check(Document(str(tmp_path / "k.py"), text, Settings(**settings)), True)
        return log.read_text(), [(each.code, each.line) for each in found]

    assert built(text) == ("ab23e", [])
    assert built(text := text.replace("N = 1", "N = 4")) == ("a", [("out-of-bounds", 13)])
    assert built(text := "# Every line\n# moves.\n" + text) == ("", [("out-of-bounds", 15)])
    assert built(text := text.replace("A[N]", "A[N - 1]")) == ("a", [])
    assert built(text := text.replace("make(3)", "make(1)")) == ("1", [])
    assert built(text := text.replace("A[n]", "A[n - 1]")) == ("21", [])
    assert built(text := text.replace("one(two)", "two(one)")) == ("", [])
    assert built(text.replace("A[N - 1]", "A[N -")) == ("", [("syntax-error", 15)])
    assert built(text) == ("aa", [])  # first with guards, as it has just failed
    data.write_text("3")
    assert built(text) == ("ab21e", [("out-of-bounds", 20)])
    sizes.write_text("K = 0\nLOG = 'log'\n")
    assert built(text) == ("ab21e", [])
    assert built(text, arch="sm_80")[0] == "ab21e"


def test_no_kernel_is_left_clean_because_of_a_mistake_that_has_gone(tmp_path, services):
    def found(text):
        document = Document(str(tmp_path / "k.py"), IMPORT + text)
        return sorted(each.code for each in services.check(document, True))

    first = factory("make", "A[at] = 1").replace("(n):", "(n):\n    at = oops") + "make(1)\n"
    second = kernel("other", "A[at] = 1")
    assert found(first + second) == ["undefined-name"] * 2
    assert found(second) == ["undefined-name"]
    idle = factory("make", "A[n] = 1")
    assert found(idle + "both = make(1), int('x') + make(2).n, make(int('x'))\n") == [
        "python-error"
    ]
    assert found(idle) == ["not-built"]


STATEMENTS = [
    ["N = 1\n", "N = 4\n", "N = 1; M = 2\n", "N = 1 +\n", "N = absent\n"],
    ["table = {'at': 1}\n", "table = {\n'at': 7,\n}\n"],
    ["def grow(t):\n    t['at'] += 3\n", "def grow(t):\n    pass\n"],
    ["grow(table)\n", "# a comment\n", "if N:\n    grow(table)\nelse:\n    N = 9\n"],
    ['NOTE = """\n@T.function\ndef quoted(): pass\n"""\n', "import absent, math\n"],
    [f"@T.inline\ndef put(A, at):\n    A[{at}] = 1\n" for at in ("at", "at + 2", "at, 0")],
    [kernel("private", f"A[{at}] = 1", "@T.function(private=True)") for at in (0, 5)],
    [kernel("one", s) for s in ("A[N] = 1", "put(A, 2)", "private(A)", "A[0] = T.expp(1)", "A[")],
    [kernel("two", s) for s in ("A[table['at']] = 1", "put(A, N)", "private(A)", "A[A[0]] = 1")],
    [factory("make", s) for s in ("A[n] = 1", "put(A, n)", "A[LATE] = oops", "A[LATE] = 1")],
    ["small = make(1)\n", "small = make(4)\n", "small = make()\n"],
    ["large = [make(n) for n in (2, 9)]\n", "large = make(3)\n", "ALL = [one, two]\n"],
    ["LATE = 2\n", "def example():\n    return T.nothing\n"],
]


@pytest.mark.parametrize("seed", seeds(3))
def test_random_edits_give_what_a_fresh_check_gives(seed, tmp_path, services):
    def summary(found):
        return {(each.code, each.line, each.severity, each.fixes) for each in found}

    rng, path = random.Random(seed), tmp_path / "k.py"
    chosen = [choices[0] for choices in STATEMENTS]
    for _ in range(40):
        at = rng.randrange(len(chosen))
        chosen[at] = rng.choice([*STATEMENTS[at], ""]) + "\n" * rng.randrange(3)
        text = IMPORT + "".join(chosen)
        assert summary(services.check(Document(str(path), text), True)) == summary(
            check(path, text)
        ), text


@pytest.mark.filterwarnings("ignore:invalid")  # Python's, of the mangled text
@pytest.mark.parametrize("seed", seeds(4))
def test_parts_stay_whole_statements_through_keystrokes(seed):
    rng = random.Random(seed)
    valid = IMPORT + "".join(choices[0] for choices in STATEMENTS)
    fresh, parts = [each.text for each in Parts(valid)], Parts(valid)
    typed = ['"""', "(", "\n", "    ", "@", "#", "\\", "else:", "x", "\n@wrap\n", "\n    y = 1\n"]
    for _ in range(40):
        text = valid
        for _ in range(rng.randint(1, 3)):
            at = rng.choice([rng.randrange(len(text)), text.find("\n", rng.randrange(len(text)))])
            text = text[:at] + rng.choice([*typed, ""]) + text[at + rng.choice([0, 0, 1, 30]) :]
            parts, alone = Parts(text, parts), Parts(text)
            assert "".join(each.text for each in parts) == text
            if not any(each.is_broken for each in alone):
                assert [(e.text, e.is_broken) for e in parts] == [(e.text, False) for e in alone]
        parts = Parts(valid, parts)
        assert [each.text for each in parts] == fresh

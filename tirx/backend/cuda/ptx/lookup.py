"""From the text of an instruction to its forms, or to what is wrong with it."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher, get_close_matches
from functools import cache, lru_cache
from itertools import combinations

from tirx.backend.cuda.ptx.entry import InstructionEntry, Tokens, opcode
from tirx.backend.cuda.ptx.form import Form
from tirx.backend.cuda.ptx.table import BUILT_IN, TABLE
from tirx.diagnostics import TirxError, error, misspelt
from tirx.diagnostics.facts import NearestForm

# Mnemonics of the PTX ISA that have no entry here. A program that uses one is not wrong.
_NOT_IN_TABLE = """
    alloca bra brx call istypep ret stackrestore stacksave suld suq sured sust tex tld4 txq vabsdiff
    vabsdiff2 vabsdiff4 vadd vadd2 vadd4 vavrg2 vavrg4 vmad vmax vmax2 vmax4 vmin vmin2 vmin4 vset
    vset2 vset4 vshl vshr vsub vsub2 vsub4 wmma
""".split()
# Qualified names, names of several words, and small floats: what each release of the ISA adds.
_NEW_MODIFIER = re.compile(r"[A-Za-z]\w*(::\w+)+|[a-z]+(_[a-z0-9]+)+|u?e\d+m\d+(x\d)?", re.ASCII)

# Modifiers may come in any order, but those of one of these kinds keep their order.
_POSITIONAL = re.compile(
    r"(?P<type>(?:[bfsu]|bf|tf|u?e\dm)\d\w*|pred)|(?P<space>global|shared(?:::\w+)?)|"
    r"(?P<layout>row|col)|(?P<priority>L2::evict\w+)"
)
_LONGEST = 24  # words; no instruction has as many


@cache
def _kind(word: str) -> str | None:
    found = _POSITIONAL.fullmatch(word)
    return found.lastgroup if found else None


def is_type(word: str) -> bool:
    return _kind(word) == "type"


def _entries(head: str) -> list[InstructionEntry]:
    return [entry for entry in TABLE.values() if entry.mnemonic.partition(".")[0] == head]


def _words(entry: InstructionEntry) -> list[str]:
    return [*entry.mnemonic.split("."), *(word for slot in entry.slots for word in slot.choices)]


def split(text: str) -> list[str]:
    """The words of `text`. A family may be named with underscores, as `shfl_sync` is."""
    head, *rest = text.split(".")
    if "_" in head and not _entries(head) and _entries(head.partition("_")[0]):
        return [*head.split("_"), *rest]
    return [head, *rest]


def _arrange(entry: InstructionEntry, words: Sequence[str]) -> tuple[Tokens, list[str], list[str]]:
    """Put each word in the first free slot that takes it.

    Also gives the words that are left over, and those of the mnemonic that were not written.
    """
    tokens, left, unsaid = [""] * len(entry.slots), [], entry.mnemonic.split(".")
    after: dict[str | None, int] = {}
    for word in words:
        if word in unsaid:
            unsaid.remove(word)
            continue
        kind = _kind(word)
        for at in range(after.get(kind, 0), len(tokens)):
            if not tokens[at] and word in entry.slots[at].choices:
                tokens[at] = word
                after[kind] = at if kind else 0
                break
        else:
            left.append(word)
    return tuple(tokens), left, unsaid


def known_forms(text: str) -> list[Form]:
    """The forms written `text`, which differ in their operands."""
    # A kernel repeats its instructions. What users register may change, so it is looked up anew.
    return list(_built_in_forms(text)) if len(TABLE) == len(BUILT_IN) else _forms_in_table(text)


@lru_cache(maxsize=1024)
def _built_in_forms(text: str) -> tuple[Form, ...]:
    return tuple(_forms_in_table(text))


def _forms_in_table(text: str) -> list[Form]:
    words = split(text)
    found = []
    for entry in _entries(words[0]):
        tokens, left, unsaid = _arrange(entry, words)
        if not (left or unsaid or entry.problem(tokens)):
            found.append(Form(entry, tokens))
    return found


def forms(text: str) -> list[Form]:
    """As `known_forms`, but a `TirxError` if there is none."""
    if not (found := known_forms(text)):
        raise _explain(text, split(text))
    return found


def resolve(text: str, operands: int | None = None) -> Form:
    """The form written `text`, with its modifiers in any order; a `TirxError` if it is illegal.

    Where entries differ only in their operands, the number of `operands` chooses.
    """
    found = forms(text)
    return next((form for form in found if len(form.arguments) == operands), found[0])


def _completed(entry: InstructionEntry, words: Sequence[str]) -> Tokens | None:
    tokens, left, _ = _arrange(entry, words)
    return None if left else entry.completed(tokens)


def extensions(words: Sequence[str]) -> list[Form]:
    """For each entry that has a legal form with all of `words`, the plainest such form."""
    found = ((entry, _completed(entry, words)) for entry in _entries(words[0]))
    return [Form(entry, tokens) for entry, tokens in found if tokens is not None]


def continuations(words: Sequence[str]) -> list[str]:
    """The words that can come next and still lead to a legal form, in the ISA's order."""
    if not words:
        return sorted({entry.mnemonic.partition(".")[0] for entry in TABLE.values()})
    found: dict[str, None] = {}
    for entry in (form.entry for form in extensions(words)):
        tokens, _, unsaid = _arrange(entry, words)
        free = (slot for slot, token in zip(entry.slots, tokens, strict=True) if not token)
        for word in unsaid[:1] or [word for slot in free for word in slot.choices]:
            if word not in found and _completed(entry, [*words, word]) is not None:
                found[word] = None
    return list(found)


def _near_forms(words: list[str]) -> Iterator[str]:
    """Legal opcodes that keep as many of `words` as can be kept, with typing slips mended."""
    entries = _entries(words[0])
    known = {word for entry in entries for word in _words(entry)}
    mended = [w if w in known else "".join(get_close_matches(w, known, 1, 0.5)) for w in words]
    head, *rest = filter(None, mended)
    for dropped in (0, 1, 2, len(rest)):
        kept = combinations(rest, max(len(rest) - dropped, 0))
        if found := [form.opcode for some in kept for form in extensions([head, *some])]:
            yield from found
            return


def _may_be_new(word: str) -> bool:
    """Whether a word is shaped as new modifiers are, and is neither one of ours nor a slip."""
    if not _NEW_MODIFIER.fullmatch(word):
        return False
    known = {word for entry in TABLE.values() for word in _words(entry)}
    head, _, last = word.rpartition("::")
    siblings = [each.rpartition("::")[2] for each in known if each.rpartition("::")[0] == head]
    if head and siblings:  # in a namespace of ours, such as `kind::`, the rest has to differ
        return not (last[0].isdigit() or get_close_matches(last, siblings))
    return not get_close_matches(word, known, 1, 0.8)


def _explain(text: str, words: list[str]) -> TirxError:
    entries = _entries(words[0])
    if words[0] in _NOT_IN_TABLE:
        return error("not-supported", f"`T.ptx.{words[0]}` is not supported")
    if entries and (unknown := next((word for word in words if _may_be_new(word)), None)):
        message = f"the modifier `.{unknown}` is not supported; it may be from a newer PTX"
        return error("not-supported", message)
    if not entries:
        message = f"PTX has no instruction `{words[0]}`"
        return TirxError(misspelt(message, words[0], continuations(()), code="ptx-form"))
    words = words[:_LONGEST]

    def distance(other: str) -> tuple[int, int, float]:
        """Another type is a smaller change than another operation."""
        differing = set(other.split(".")) ^ set(words)
        likeness = SequenceMatcher(None, text, other).ratio()
        return len(differing), -sum(map(is_type, differing)), -likeness

    closest = min(_near_forms(words), key=distance)
    hint = f"the nearest legal form is `{closest}`"
    # The first word that no legal form has together with those before it.
    at = next((at for at in range(1, len(words)) if not extensions(words[: at + 1])), len(words))
    if allowed := continuations(words[:at]):
        hint += f"\nafter `{'.'.join(words[:at])}` can come {' '.join(f'.{w}' for w in allowed)}"
    message = f"`{text}` is not an instruction: {_reason(words, at)}"
    facts = NearestForm(text, closest, words[at] if at < len(words) else "")
    return error("ptx-form", message, help=hint, facts=facts)


def _reason(words: list[str], at: int) -> str:
    """What the entry that takes the most of `words` says of them."""
    tried = [(entry, *_arrange(entry, words)) for entry in _entries(words[0])]
    entry, tokens, left, unsaid = min(
        tried, key=lambda each: (len(each[2]), len(each[3]), each[0].completed(each[1]) is None)
    )
    if left:
        stray = words[at] if at < len(words) else left[0]
        return f"`.{stray}` cannot follow `{'.'.join(words[:at])}`"
    if unsaid:
        return f"it needs `.{unsaid[0]}`"
    return entry.problem(tokens) or f"it is written `{opcode(entry, tokens)}`"

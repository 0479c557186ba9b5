"""From the text of an instruction to a table entry with its modifiers chosen."""

import keyword
import re
from dataclasses import dataclass, field
from functools import cache

from tirx import ir
from tirx.backend.cuda.ptx.entry import InstructionEntry, Modifiers, Tokens, opcode
from tirx.backend.cuda.ptx.table import TABLE
from tirx.diagnostics import TirxError, error, nearest
from tirx.ir import Effect

# Mnemonics of the PTX ISA that have no entry here. A program that uses one is not wrong.
_NOT_IN_TABLE = """
    activemask addc alloca and applypriority atom bar barrier bfe bfi bfind bmsk bra brev brkpt brx
    call clusterlaunchcontrol clz cnot cp createpolicy cvt cvta discard dp2a dp4a elect exit fence
    fns getctarank griddepcontrol isspacep ld ldmatrix ldu lop3 madc mapa match mbarrier membar mma
    mov movmatrix multimem nanosleep not or pmevent popc prefetch prefetchu prmt red redux
    redux_sync ret selp set setmaxnreg setp shf shfl shfl_sync shl shr slct st stmatrix subc szext
    tcgen05 tensormap testp trap vote vote_sync wgmma wmma xor addr pred
""".split()


@dataclass(frozen=True)
class Form:
    entry: InstructionEntry
    tokens: Tokens

    @property
    def opcode(self) -> str:
        return opcode(self.entry, self.tokens)

    @property
    def modifiers(self) -> Modifiers:
        return self.entry.modifiers(self.tokens)

    @property
    def operand_types(self) -> list[str]:
        return [operand.ptx_type(self.modifiers) for operand in self.entry.operands]


@dataclass(frozen=True, eq=False, repr=False)
class PtxOp(ir.Op):
    form: Form = field(kw_only=True)

    def check_target(self, call: ir.Call, target: ir.Target) -> None:
        since = self.form.entry.since(self.form.modifiers)
        if target.arch and int(re.sub(r"\D", "", target.arch)) < since:
            message = f"this form of `{self.form.opcode}` needs sm_{since}, not {target.arch}"
            raise error("ptx-arch", message, call.loc)


@cache
def op_for(form: Form) -> PtxOp:
    """There is one operator for each form, so operators compare by identity."""
    words = (
        word + "_" * keyword.iskeyword(word) for word in form.opcode.replace("::", "__").split(".")
    )
    outputs = tuple(at for at, operand in enumerate(form.entry.operands) if operand.rw == "w")
    return PtxOp(
        ".".join(("ptx", *words)), Effect.DEVICE | Effect.WRITE, outputs=outputs, form=form
    )


def _arrange(entry: InstructionEntry, words: list[str]) -> tuple[Tokens, list[str]]:
    """Put each word in the first free slot that takes it, and give those left over."""
    tokens, left = [""] * len(entry.slots), []
    for word in words:
        free = (
            at for at, slot in enumerate(entry.slots) if not tokens[at] and word in slot.choices
        )
        if (at := next(free, None)) is None:
            left.append(word)
        else:
            tokens[at] = word
    return tuple(tokens), left


def resolve(text: str, operands: int | None = None) -> Form:
    """The form written `text`, with its modifiers in any order; a `TirxError` if it is illegal.

    Where entries differ only in their number of operands, `operands` chooses.
    """
    mnemonic, *words = text.split(".")
    entries = [entry for entry in TABLE.values() if entry.mnemonic == mnemonic]
    if not entries:
        raise unknown_mnemonic(mnemonic)
    tried = [(entry, *_arrange(entry, words)) for entry in entries]
    legal = [
        Form(entry, tokens) for entry, tokens, left in tried if not (left or entry.problem(tokens))
    ]
    if legal:
        return next((form for form in legal if len(form.entry.operands) == operands), legal[0])
    # The last slot is the type, which says best which entry was meant.
    entry, tokens, left = min(tried, key=lambda each: (not each[1][-1], len(each[2])))
    reason = f"`.{left[0]}` does not apply to it" if left else entry.problem(tokens)
    forms = [opcode(entry, each) for each in entry.legal_tokens()]
    closest = min(forms, key=lambda form: len(set(form.split(".")) ^ {mnemonic, *words}))
    raise error(
        "ptx-form", f"`{text}` is not an instruction: {reason}", help=f"the nearest is `{closest}`"
    )


def unknown_mnemonic(mnemonic: str) -> TirxError:
    if mnemonic in _NOT_IN_TABLE:
        return error("not-supported", f"`T.ptx.{mnemonic}` is not supported")
    hint = nearest(mnemonic, {entry.mnemonic for entry in TABLE.values()})
    return error("ptx-form", f"PTX has no instruction `{mnemonic}`", help=hint)

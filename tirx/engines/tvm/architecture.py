"""Which target a program of TVM's is for, and which instructions an architecture lacks."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from tirx import ir
from tirx.backend.cuda.ptx import Form
from tirx.diagnostics import TirxError
from tirx.driver.lowering import architectures
from tirx.engines.base import Options
from tirx.engines.tvm import nodes
from tirx.engines.tvm.cuda_source import functions_in
from tirx.engines.tvm.engine import TvmEngine
from tirx.engines.tvm.nodes import Node

_ON_A_GPU = re.compile(
    r"device_entry|device_scope|thread_extent|launch_thread|thread_binding|ScopeIdDef"
    r"|^(cuda|ptx)\.",
    re.MULTILINE,
)
_OTHER_BACKEND = re.compile(r"^(trn|nki|metal|webgpu|opencl)\.", re.MULTILINE)
_BLACKWELL = re.compile(r"tcgen05|tmem|gemm_async")


@dataclass(frozen=True)
class Needs:
    """What a program shows before it is lowered."""

    is_for_gpu: bool
    is_for_blackwell: bool
    is_for_hopper: bool
    other_backend: str
    named_arch: str


def needs_of(engine: TvmEngine, module: Node) -> Needs:
    words, named = set[str](), ""
    for function in nodes.functions_of(module).values():
        target = nodes.attribute(function, "target")
        if target is not None and target.kind.name not in ("llvm", "c"):
            words.add(f"{target.kind.name}.")
            named = named or str(target.attrs.get("arch", ""))
        named = named or str(nodes.attribute(function, "tirx.cuda_arch") or "")
    for node in nodes.find(module, (engine.statement_class, engine.package.ir.Call)):
        words.add(nodes.op_name(node) or nodes.kind(node))
        if (tensor := nodes.declared_tensor(node)) is not None:
            words.add(nodes.scope_of(tensor.ty))
        elif nodes.kind(node) == "AttrStmt":
            words.add(str(node.attr_key))
        elif getattr(node, "thread_binding", None) is not None:
            words.add("thread_binding")
    text = "\n".join(words)
    other = _OTHER_BACKEND.search(text)
    is_for_gpu, is_for_blackwell = (bool(each.search(text)) for each in (_ON_A_GPU, _BLACKWELL))
    return Needs(is_for_gpu, is_for_blackwell, "wgmma" in text, other[1] if other else "", named)


def targets_to_try(needs: Needs, options: Options) -> list[ir.Target]:
    """One if the kernel or the user names an architecture; otherwise several, the least first."""
    spec = options.target
    if nodes.kind(spec) == "Target" and not isinstance(spec, ir.Target):
        theirs: Node = spec
        spec = {"kind": theirs.kind.name, "arch": str(theirs.attrs.get("arch", ""))}
    target = ir.Target.of(spec or ("cuda" if needs.is_for_gpu else "cpu"))
    if target.kind != "cuda":
        return [target]
    choices = architectures(options.usual_arch)
    if chosen := options.arch or target.arch or needs.named_arch:
        choices = [ir.Target.of({"kind": "cuda", "arch": chosen}).arch]
    elif needs.is_for_blackwell:
        choices = [arch for arch in choices if re.fullmatch(r"sm_1[01]\da", arch)]
    return [replace(target, arch=arch, fast_math=True) for arch in choices]  # as TVM compiles


def lacking(cuda: Sequence[str], arch: str) -> Iterator[tuple[str, Form]]:
    """The helpers with an instruction that, by our table, `arch` does not have."""
    from tirx.backend.cuda.ptx.lookup import forms  # the table is built on first use

    for function in functions_in(cuda):
        for opcode, count in function.instructions.items() if "#if" not in function.text else ():
            with suppress(TirxError):
                known = [form for form in forms(opcode) if len(form.operands) == count]
                known = known or forms(opcode)
                if not any(form.exists_on(arch) for form in known):
                    yield function.name, known[0]

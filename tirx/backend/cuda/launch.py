"""What describes a launch, where the reference has it. All of it is under `T.cuda` too."""

from tirx.script.ir_builder.launches import (
    AccessPolicyWindow,
    KernelAttributes,
    LaunchCompletionEvent,
    LaunchConfig,
    MemSyncDomainMap,
    ProgrammaticEvent,
)

__all__ = [
    "AccessPolicyWindow",
    "KernelAttributes",
    "LaunchCompletionEvent",
    "LaunchConfig",
    "MemSyncDomainMap",
    "ProgrammaticEvent",
]

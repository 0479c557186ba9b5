"""What PTX instructions do, and the two ways that they reach the machine: inline, or compiled.

Results are exact to the bit where the ISA defines them. An approximate instruction gives the
correctly rounded result, which is within its stated error.
"""

from tirx.sim.ptx import (  # noqa: F401  (they register themselves)
    accesses,
    bulk_copies,
    clusters,
    conversions,
    copies,
    floating,
    integer,
    launch_control,
    matrices,
    mbarriers,
    synchronization,
    tcgen05_allocation,
    tcgen05_copies,
    tcgen05_mma,
    tcgen05_registers,
    tensor_copies,
    wgmma,
)

from functools import partial

from tirx.backend.cuda.ptx.families import BLACKWELL, Family, within

family = Family("Clusters and control")
entry = partial(family, orders_memory=True)

entry(
    "barrier_cluster_arrive",
    "barrier.cluster.arrive sem?=release|relaxed aligned?",
    "",
    "Be counted at the cluster's barrier.",
    targets="90",
)
entry(
    "barrier_cluster_wait",
    "barrier.cluster.wait sem?=acquire aligned?",
    "",
    "Wait until every thread of the cluster has arrived.",
    targets="90",
)
family(
    "mapa",
    "mapa space?=shared::cluster type=u32|u64",
    ">d, &a, rank:u32",
    "The address of the same shared memory in another block of the cluster.",
    targets="90",
)
family(
    "getctarank",
    "getctarank space?=shared::cluster type=u32|u64",
    ">d:u32, ~&a",
    "Which block of the cluster a shared address belongs to.",
    targets="90",
)
entry(
    "clusterlaunchcontrol_try_cancel",
    "clusterlaunchcontrol.try_cancel.async space?=shared::cta "
    "completion=mbarrier::complete_tx::bytes multicast?=multicast::cluster::all type=b128",
    ">[addr], +[mbarrier]",
    "Ask to take over the work of a cluster that has not started; the answer goes to `addr`.",
    targets={"": "100", "multicast=*": BLACKWELL},
)
family(
    "clusterlaunchcontrol_is_canceled",
    "clusterlaunchcontrol.query_cancel.is_canceled dtype=pred type=b128",
    ">p:pred, answer",
    "Whether an answer grants the work.",
    targets="100",
)
family(
    "clusterlaunchcontrol_first_block",
    "clusterlaunchcontrol.query_cancel "
    "what=get_first_ctaid|get_first_ctaid::x|get_first_ctaid::y|get_first_ctaid::z vec?=v4 "
    "dtype=b32 type=b128",
    ">{d:b32*vec}, answer",
    "The first block of the cluster that an answer grants.",
    "get_first_ctaid needs v4; v4 needs get_first_ctaid",
    "100",
)
entry(
    "griddepcontrol",
    "griddepcontrol action=launch_dependents|wait",
    "",
    "Let the next kernel start early, or wait for the one before to finish.",
    targets="90",
)
entry(
    "setmaxnreg",
    "setmaxnreg action=inc|dec sync aligned type=u32",
    "#registers",
    "Change how many registers each thread of the warpgroup owns.",
    targets=f"90a {BLACKWELL}",
    imm_check=within(registers=range(24, 257, 8)),
)
entry("nanosleep", "nanosleep type=u32", "nanoseconds", "Pause for up to twice this long.")
entry("exit", "exit", "", "End this thread.")
entry("trap", "trap", "", "Stop the kernel with an error.")
entry("brkpt", "brkpt", "", "Stop in a debugger.")
family(
    "pmevent",
    "pmevent mask?",
    "#event",
    "Signal a profiler's event, or a mask of them.",
    imm_check=lambda m, values: within(event=range(1 << 16 if m["mask"] else 16))(m, values),
)

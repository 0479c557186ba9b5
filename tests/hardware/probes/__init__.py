"""Small launches whose results on a GPU are recorded, for the simulator to repeat."""

from probes import arithmetic, clusters, instructions, mbarriers, tensor_copies, wgmma

# By name, a function that makes the probe afresh: a launch writes its arrays in place.
PROBES = {
    f"{module.__name__.removeprefix('probes.')}/{name}": make
    for module in (arithmetic, clusters, instructions, mbarriers, tensor_copies, wgmma)
    for name, make in module.probes()
}

"""How much of what the simulator finds in broken kernels the checker foresees without any data."""

import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from mutants import KERNELS, compare, mutants

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))

with tempfile.TemporaryDirectory() as folder:
    texts = [text for path in KERNELS for text in mutants(path, seed=0, count=60)]
    results = [compare(Path(folder, f"mutant{n}.py"), text) for n, text in enumerate(texts)]

unconfirmed, found, foreseen = (sum(map(len, column)) for column in zip(*results, strict=True))
faulty, caught = (sum(bool(result[at]) for result in results) for at in (1, 2))
print(f"{len(texts)} mutants of {len(KERNELS)} kernels; the simulator faults {faulty}")
print(f"the checker reports {caught} of those, and {foreseen} of their {found} findings")
print(f"{unconfirmed} of its errors are not confirmed by the simulator")

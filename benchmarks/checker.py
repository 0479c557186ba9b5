"""How much of what the simulator finds in broken kernels the checker foresees without any data."""

import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from mutants import KERNELS, compare, mutants

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "examples"))
LARGE = [*sorted((ROOT / "benchmarks/kernels").glob("*.py")), ROOT / "examples/tuned/gemm.py"]


def report(title, paths, folder):
    texts = [text for path in paths for text in mutants(path, seed=0, count=60)]
    files = [Path(folder, f"{title}{number}.py") for number in range(len(texts))]
    with ProcessPoolExecutor() as pool:
        results = list(pool.map(compare, files, texts))
    faulty = [each for each in results if each.findings]
    caught = sum(bool(each.foreseen) for each in faulty)
    clean = sum(each.is_called_clean for each in faulty)
    found, foreseen = (
        sum(len(getattr(r, name)) for r in faulty) for name in ("findings", "foreseen")
    )
    unconfirmed = sum(len(each.unconfirmed) for each in results)
    print(
        f"{len(texts)} mutants of {len(paths)} {title} kernels; the simulator faults {len(faulty)}"
    )
    print(f"  the checker reports {caught} of those, and {foreseen} of their {found} findings")
    print(f"  {clean} of them are called fully checked and clean")
    print(f"  {unconfirmed} of its errors are not confirmed by the simulator")
    return clean + unconfirmed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(bool(report("small", KERNELS, folder) + report("large", LARGE, folder)))

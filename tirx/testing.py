"""What tutorials for classic TVM check their results with."""

from typing import Any

import numpy as np

__all__ = ["assert_allclose"]


def assert_allclose(actual: Any, desired: Any, rtol: float = 1e-7, atol: float = 1e-7) -> None:
    np.testing.assert_allclose(np.asarray(actual), desired, rtol, atol, strict=False)

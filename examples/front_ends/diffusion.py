"""Horizontal diffusion with limited fluxes, as a stencil."""

# In a stencil, every name is a field, and assigning to an argument writes it.
# pyright: reportIndexIssue=false
# ruff: noqa: F841, RUF100

import numpy as np

from tirx.stencil import PARALLEL, Field, computation, interval, stencil

Real = Field[np.float64]


@stencil
def diffuse(heat: Real, rate: Real, result: Real):
    with computation(PARALLEL), interval(...):
        curve = 4 * heat - (heat[1, 0, 0] + heat[-1, 0, 0] + heat[0, 1, 0] + heat[0, -1, 0])
        east = curve[1, 0, 0] - curve
        east = 0 if east * (heat[1, 0, 0] - heat) > 0 else east
        north = curve[0, 1, 0] - curve
        north = 0 if north * (heat[0, 1, 0] - heat) > 0 else north
        result = heat - rate * (east - east[-1, 0, 0] + north - north[0, -1, 0])


def example(rng):
    """`heat` has a halo of two along I and J. Where it is a plane, nothing flows."""
    i, j, _ = np.indices((20, 16, 4))
    heat = 3.0 * i - j + rng.random(4)
    return [heat, np.full((16, 12, 4), 0.025), np.zeros((16, 12, 4))], {2: heat[2:-2, 2:-2]}

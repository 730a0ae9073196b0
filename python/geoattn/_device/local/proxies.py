"""The 64 points of a box at which a far mask is evaluated, and the fit of a polynomial to those values."""

from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ... import _streams
from ..tensors import upload

# The polynomials have this total degree, and so 56 terms. A tensor grid of as many points would reach only cubics.
DEGREE = 5

# In hundredths of the box's half sides. They were moved by gradient descent to make the fit's error small for terms of
# the sixth degree. It is 1.16 times that of the best fit, and noise in the values grows by 5% on average.
# fmt: off
_POINTS = np.array([
    91, 26, -90, 94, -78, -11, 95, 47, -6, -66, 72, 39, -66, -1, -96, 88, 89, 42, -94, 75, 9, -89, 88, 77,
    -16, 100, 30, -66, -59, -61, -44, 86, 94, 65, 55, -61, 25, 23, -29, -94, -76, 57, 23, -14, 67, 44, -71, -53,
    68, 97, -20, 12, -66, 22, 65, -68, 61, 41, 74, 26, 82, -30, 91, 95, -17, -56, 80, -90, -72, 57, 91, 85,
    -83, -78, -89, 70, -29, 5, 73, 84, -85, 85, -54, -90, -88, 59, 88, -30, -99, -69, -32, -23, -30, 45, -13, -90,
    -9, -51, 96, 98, -17, 49, -16, -53, -91, 49, -83, 93, 22, 91, -71, 43, -90, -89, -76, -85, 91, -40, 83, -91,
    -93, 16, 56, -89, -86, -40, -73, -96, 16, 49, -100, 8, -12, 66, 76, 92, 61, 87, -91, -48, 5, -31, -86, -21,
    37, 37, 97, -29, 77, -30, -28, 27, 24, -53, 18, 90, -91, 63, -82, -84, 29, -32, 13, 48, -99, -32, 33, -75,
    72, 30, 65, -16, -93, 69, -97, -26, -72, 89, 79, -67, -79, 98, -50, -57, -50, 59, 88, -84, 75, -93, -26, 89,
]).reshape(-1, 3).T / 100
# fmt: on

COUNT = _POINTS.shape[1]


class Proxies(NamedTuple):
    points: Tensor
    """`[3, COUNT]`, from −1 to 1."""
    degrees: Tensor
    """`[3, COUNT]`: each term is the product of the Chebyshev polynomials of these degrees along the three axes."""
    fit: Tensor
    """`[COUNT, COUNT]`: from values at the points to the terms' coefficients. The rows past the last term are zero."""


@_streams.cached(16)
def proxies(device: torch.device) -> Proxies:
    degrees = np.array([term for term in product(range(DEGREE + 1), repeat=3) if sum(term) <= DEGREE]).T
    fit = np.linalg.pinv(np.cos(np.arccos(_POINTS)[:, :, None] * degrees[:, None]).prod(0))
    spare = COUNT - len(fit)
    tables = _POINTS, np.pad(degrees, ((0, 0), (0, spare))), np.pad(fit, ((0, spare), (0, 0)))
    return Proxies(*(upload(x.astype(np.float32), device) for x in tables))

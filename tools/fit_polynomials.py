"""Prints the coefficients in src/kernels/simd/math.h, lowest power first, and each fit's error."""

import math

import numpy as np
from numpy.typing import NDArray

Values = NDArray[np.float64]


def fit(name: str, basis: list[Values], target: Values, weight: Values) -> None:
    """Lawson's method: least squares, reweighted by the error, tends to the minimax fit."""
    matrix = np.stack(basis, 1)
    emphasis = np.ones_like(target)
    for _ in range(300):
        scale = np.sqrt(emphasis) * weight
        coefficients = np.linalg.lstsq(matrix * scale[:, None], target * scale, rcond=None)[0]
        error = np.abs((matrix @ coefficients - target) * weight)
        emphasis = emphasis * (error + 1e-30)
        emphasis /= emphasis.sum()
    print(name, *(f"{value:.9e}" for value in coefficients), f"error {error.max():.1e}")


def main() -> None:
    r = np.linspace(-0.35, 0.35, 4000)
    fit("exp", [r**k for k in range(2, 7)], np.exp(r) - 1 - r, np.exp(-r))

    x = np.linspace(1e-3, 0.625, 4000)
    fit("tanh", [x**k for k in range(3, 12, 2)], np.tanh(x) - x, 1 / np.tanh(x))

    # The far tail is tiny, so it may have a larger relative error.
    x = np.linspace(0, 9, 6000)
    tail = np.array([math.erfc(v / math.sqrt(2)) * math.exp(v * v / 2) / 2 for v in x])
    t = 1 / (1 + x / 4)
    fit("normal tail", [t**k for k in range(1, 8)], tail, np.exp(-x * x / 8) / tail)


if __name__ == "__main__":
    main()

"""Standard test problems, with derivatives exact to rounding by the complex step."""

import re
from dataclasses import dataclass

import numpy as np
from numpy import cos, exp, sqrt


@dataclass
class SumOfSquares:
    residuals: object
    start: list
    minimum: float = 0.0

    def value(self, x):
        return float(np.sum(np.square(self.residuals(x))))

    def gradient(self, x):
        nudged = x + 1e-40j * np.eye(len(x))
        return np.array([np.sum(np.square(self.residuals(row))).imag for row in nudged]) / 1e-40

    def both(self, x):
        return self.value(x), self.gradient(x)


def rosenbrock(x):
    return np.r_[10 * (x[1:] - x[:-1] ** 2), 1 - x[:-1]]


def helical_valley(x):
    turn = np.arctan(x[1] / x[0]) / (2 * np.pi) + 0.5 * (x[0].real < 0)
    return [10 * (x[2] - 10 * turn), 10 * (sqrt(x[0] ** 2 + x[1] ** 2) - 1), x[2]]


def powell(x):
    a, b, c, d = x
    return [a + 10 * b, sqrt(5) * (c - d), (b - 2 * c) ** 2, sqrt(10) * (a - d) ** 2]


def wood(x):
    a, b, c, d = x
    valleys = [10 * (b - a * a), 1 - a, sqrt(90) * (d - c * c), 1 - c]
    return [*valleys, sqrt(10) * (b + d - 2), (b - d) / sqrt(10)]


def box(x):
    t = np.arange(1, 11) / 10
    return exp(-t * x[0]) - exp(-t * x[1]) - x[2] * (exp(-t) - exp(-10 * t))


def freudenstein_roth(x):
    a, b = x
    return [a - 13 + ((5 - b) * b - 2) * b, a - 29 + ((b + 1) * b - 14) * b]


def brown_dennis(x):
    t = np.arange(1, 21) / 5
    return (x[0] + t * x[1] - exp(t)) ** 2 + (x[2] + x[3] * np.sin(t) - cos(t)) ** 2


def broyden(x):
    return (3 - 2 * x) * x - np.r_[0, x[:-1]] - 2 * np.r_[x[1:], 0] + 1


STANDARD = {
    "rosenbrock": SumOfSquares(rosenbrock, [-1.2, 1]),
    "rosenbrock-5": SumOfSquares(rosenbrock, [1.3, 0.7, 0.8, 1.9, 1.2]),
    "rosenbrock-10": SumOfSquares(rosenbrock, [-1.2, 1] * 5),
    "rosenbrock-30": SumOfSquares(rosenbrock, [0] * 30),
    "beale": SumOfSquares(
        lambda x: [1.5, 2.25, 2.625] - x[0] * (1 - x[1] ** np.arange(1, 4)), [1, 1]
    ),
    "booth": SumOfSquares(lambda x: [x[0] + 2 * x[1] - 7, 2 * x[0] + x[1] - 5], [0, 0]),
    "himmelblau": SumOfSquares(lambda x: [x[0] ** 2 + x[1] - 11, x[0] + x[1] ** 2 - 7], [0, 0]),
    "helical-valley": SumOfSquares(helical_valley, [-1, 0, 0]),
    "powell": SumOfSquares(powell, [3, -1, 0, 1]),
    "wood": SumOfSquares(wood, [-3, -1, -3, -1]),
    "box": SumOfSquares(box, [0, 10, 20]),
    "freudenstein-roth": SumOfSquares(freudenstein_roth, [0.5, -2], 48.98425367924),
    "brown-dennis": SumOfSquares(brown_dennis, [25, 5, -5, -1], 85822.2016263563),
    "brown-badly-scaled": SumOfSquares(
        lambda x: [x[0] - 1e6, x[1] - 2e-6, x[0] * x[1] - 2], [1, 1]
    ),
    "broyden": SumOfSquares(broyden, [-1] * 20),
    "quadratic": SumOfSquares(lambda x: np.logspace(0, 1.5, 20) * (x - 1), [0] * 20),
}


def rational(b, x, degree):
    return np.polyval(b[degree::-1], x) / (1 + x * np.polyval(b[:degree:-1], x))


NIST_MODELS = {
    "Chwirut2": lambda b, x: exp(-b[0] * x) / (b[1] + b[2] * x),
    "DanWood": lambda b, x: b[0] * x ** b[1],
    "Gauss1": lambda b, x: (
        b[0] * exp(-b[1] * x) + sum(b[i] * exp(-(((x - b[i + 1]) / b[i + 2]) ** 2)) for i in (2, 5))
    ),
    "Kirby2": lambda b, x: rational(b, x, 2),
    "Lanczos3": lambda b, x: sum(b[i] * exp(-b[i + 1] * x) for i in (0, 2, 4)),
    "Misra1a": lambda b, x: b[0] * (1 - exp(-b[1] * x)),
    "Rat42": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)),
    "Thurber": lambda b, x: rational(b, x, 3),
}


def read_nist(path):
    """The table of parameters in a NIST file's header, and its data, whose first column is y."""
    header = path.read_text().splitlines()[:60]
    found = [re.fullmatch(r"\s*[bB]\d+\s+=?([-+.\dE\s]+)", line) for line in header]
    parameters = np.array([match[1].split() for match in found if match], dtype=float)
    return parameters, np.loadtxt(path, skiprows=60)


def correct_digits(found, certified):
    return -np.log10(max(np.max(np.abs(found / certified - 1)), 1e-16))

"""The objective in plain NumPy, and small problems to try it on."""

import numpy as np
from scipy.special import expit, logsumexp, xlogy


def row_losses(loss, y, z):
    if z.ndim == 2 and loss == "logistic":
        return logsumexp(z, axis=1) - z[np.arange(len(y)), y.astype(int)]
    if z.ndim == 2:
        return sum(row_losses(loss, y == k, column) for k, column in enumerate(z.T))
    error = np.abs(z - y)
    return {
        "squared": lambda: error**2 / 2,
        "logistic": lambda: np.logaddexp(0, z) - y * z,
        "hinge": lambda: np.maximum(0, 1 - (2 * y - 1) * z),
        "poisson": lambda: np.exp(z) - y * z + xlogy(y, y) - y,
        "huber": lambda: np.where(error <= 1, error**2 / 2, error - 0.5),
    }[loss]()


def objective(loss, X, y, coef, intercept, l2=0.0, l1=0.0, weights=None):
    coef = coef[0] if coef.ndim == 2 and len(coef) == 1 else coef
    losses = row_losses(loss, np.asarray(y, float), X @ coef.T + intercept)
    return np.average(losses, weights=weights) + l2 / 2 * np.sum(coef**2) + l1 * np.abs(coef).sum()


def objective_of(model, X, y, weights=None):
    parts = model.coef, model.intercept, model.l2, model.l1
    return objective(model.loss.name, X, y, *parts, weights)


def problem(task, rows=300, columns=4, seed=0):
    """Correlated columns of unlike scales and offsets. `task` is a loss, or "softmax"."""
    random = np.random.default_rng(seed)
    X = random.standard_normal((rows, columns))
    X[:, 1:] += 0.6 * X[:, :-1]
    signal = X @ random.standard_normal((columns, 3)) / np.sqrt(columns)
    z = signal[:, 0]
    y = {
        "softmax": lambda: np.argmax(signal + random.gumbel(size=signal.shape), axis=1),
        "poisson": lambda: random.poisson(np.exp(0.5 + z / 2)),
        "squared": lambda: 5 + z + random.standard_normal(rows),
        "huber": lambda: 5 + z + random.standard_t(2, rows),
    }.get(task, lambda: random.random(rows) < expit(2 * z - 0.5))()
    return (X + random.uniform(-3, 3, columns)) * np.geomspace(0.2, 20, columns), y.astype(float)


def loss_for(task):
    return "logistic" if task == "softmax" else task

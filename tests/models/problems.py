"""Small problems, and the objective written out in NumPy as an independent answer."""

import numpy as np
import pandas as pd
from scipy.special import logsumexp, xlogy

# Each task is a loss and a number of classes.
TASKS = [
    ("squared", 0),
    ("huber", 0),
    ("poisson", 0),
    ("logistic", 2),
    ("logistic", 3),
    ("hinge", 2),
    ("hinge", 3),
]


def curved(loss, classes, rows=600, seed=0):
    """Raw columns, and a target that no straight line can follow."""
    random = np.random.default_rng(seed)
    Z = random.normal(size=(rows, 3))
    signal = Z[:, 0] * Z[:, 1] + 0.1 * random.normal(size=rows)
    X = Z * [1, 30, 2] + [0, 100, -5]
    if classes:
        return X, np.digitize(signal, [0] if classes == 2 else [-0.3, 0.3])
    if loss == "poisson":
        return X, random.poisson(10 * np.exp(np.clip(signal, -3, 3) / 2)).astype(float)
    return X, 50 + 3 * signal


def mixed_frame(rows=1500, seed=0):
    """Numbers with gaps, one of them absent from the first rows, and a category."""
    random = np.random.default_rng(seed)
    a, b, c = random.normal(size=(3, rows))
    town = random.choice(["Oslo", "Lima", "Pune"], rows)
    y = 3 + a * a + 2 * a * b + c + 2 * (town == "Lima") + 0.05 * random.normal(size=rows)
    b[:40], c[17::50] = np.nan, np.nan
    return pd.DataFrame({"a": a, "b": b, "c": c, "town": town}), y


def row_losses(loss, y, raw):
    if loss == "squared":
        return (raw - y) ** 2 / 2
    if loss == "huber":
        return np.where(abs(raw - y) < 1, (raw - y) ** 2 / 2, abs(raw - y) - 0.5)
    if loss == "poisson":
        return np.exp(raw) - y - y * raw + xlogy(y, y)
    if raw.ndim == 1:
        margin = (2 * y - 1) * raw
        return np.logaddexp(0, -margin) if loss == "logistic" else np.maximum(1 - margin, 0)
    if loss == "logistic":
        return logsumexp(raw, axis=1) - raw[np.arange(len(y)), y]
    return sum(row_losses(loss, y == k, z) for k, z in enumerate(raw.T))


def network_by_hand(network, coef, intercept, X):
    """The raw predictions, and the sum of the squared weights."""
    *hidden, last = layers = network.layers(coef, intercept)
    for weights, biases in hidden:
        X = X @ weights + biases
        X = np.tanh(X) if network.activation == "tanh" else np.maximum(X, 0)
    raw = X @ last.weights + last.biases
    squares = sum(np.sum(layer.weights**2) for layer in layers)
    return raw if raw.shape[1] > 1 else raw[:, 0], squares


def mean_loss(model, X, y):
    return row_losses(model.loss.name, y, model.predict_raw(X)).mean()

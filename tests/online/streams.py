"""Small seeded streams, and comparisons that the tests share."""

import numpy as np

from streamopt.online import OPTIMIZERS, Adam, Sgd

EVERY_OPTIMIZER = [*OPTIMIZERS, Sgd(batch_size=8, average=True), Adam(batch_size=3)]
EVERY_TASK = ["squared", "huber", "poisson", "logistic", "hinge", "softmax"]


def loss_for(task):
    return "logistic" if task == "softmax" else task


def targets(z, task, rng):
    if task in ("squared", "huber"):
        return z + rng.normal(size=len(z))
    if task == "poisson":
        return rng.poisson(np.exp(z / 2))
    noisy = z + rng.logistic(size=len(z))
    return np.digitize(noisy, [-1, 1]) if task == "softmax" else (noisy > 0) * 1


def arrays(task="logistic", rows=1000, columns=5, seed=0):
    """Unscaled, shifted and correlated columns."""
    rng = np.random.default_rng(seed)
    plain = rng.normal(size=(rows, columns))
    plain[:, 1:] += 0.7 * plain[:, :-1]
    z = plain @ rng.normal(size=columns) / np.sqrt(columns) + 0.5
    return plain * np.geomspace(0.1, 10, columns) + np.arange(columns), targets(z, task, rng)


def records(task="logistic", rows=1000, seed=0):
    """With gaps, new levels, columns that come late, and for softmax a class that comes late."""
    rng = np.random.default_rng(seed)
    X, z = [], np.zeros(rows)
    for i in range(rows):
        a, level = rng.normal(), int(rng.integers(3 + i // 50))
        X.append({"a": 5 + 3 * a if rng.random() < 0.9 else None, "city": f"c{level}"})
        if i >= 0.3 * rows:
            X[-1] |= {f"late{j}": rng.normal() for j in range(9)}
        z[i] = a + np.sin(level) + X[-1].get("late0", 0)
    y = targets(z, task, rng)
    if task == "softmax":
        y[: rows // 5] = np.maximum(y[: rows // 5], 1)
    return X, y


def assert_same(first, second):
    """To the bit, through nested states."""
    if isinstance(first, dict):
        assert first.keys() == second.keys()
        for key in first:
            assert_same(first[key], second[key])
    else:
        np.testing.assert_array_equal(first, second)


def assert_same_model(first, second):
    assert_same(first.model.coef, second.model.coef)
    assert_same(first.model.intercept, second.model.intercept)
    assert first.progress == second.progress


def mean_loss(model, X, y):
    numbers = y if model.classes is None else np.searchsorted(model.classes, y)
    return model.loss.row_losses(np.asarray(numbers, float), model.predict_raw(X)).mean()


def objective(model, X, y, l1=0.0, l2=0.0):
    return mean_loss(model, X, y) + l2 / 2 * (model.coef**2).sum() + l1 * abs(model.coef).sum()

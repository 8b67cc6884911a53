"""Every hypothesis with every loss: the value against NumPy, the gradient against differences."""

import time

import numpy as np
import pytest
from scipy import sparse
from sklearn.preprocessing import PolynomialFeatures

import streamopt as so
from streamopt.batch.network import NetworkTraining
from streamopt.batch.objective import Goal
from streamopt.batch.rowset import RowSet, View
from streamopt.batch.runner import Runner
from streamopt.batch.shards import open_dataset
from streamopt.batch.start import prepare
from streamopt.model import Linear, get_loss
from tests.models.problems import TASKS, curved, network_by_hand, row_losses

HYPOTHESES = {
    "linear": Linear(),
    "cubic": so.Polynomial(3),
    "relu": so.Network([5]),
    "tanh": so.Network([4, 3], activation="tanh"),
}
L2 = 0.03


def objective_and_size(data, hypothesis, loss):
    goal, is_network = Goal(get_loss(loss), l2=L2), isinstance(hypothesis, so.Network)
    rows = RowSet(data, View() if is_network else View(hypothesis.bound(data.schema)))
    runner = Runner(so.Stopping(), None, rows.tally, time.perf_counter())
    if is_network:
        objective, _ = NetworkTraining(hypothesis, goal, None, runner, True).prepare(rows)
    else:
        objective = prepare(rows, goal, None, runner, may_sample=False).objective
    return objective, len(objective.stiffness)


def by_hand(hypothesis, coef, intercept, X):
    if isinstance(hypothesis, so.Network):
        return network_by_hand(hypothesis, coef[0], intercept, X)
    terms = PolynomialFeatures(getattr(hypothesis, "degree", 1), include_bias=False)
    return np.squeeze(terms.fit_transform(X) @ coef.T + intercept), np.sum(coef**2)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize("name", HYPOTHESES)
@pytest.mark.parametrize(("loss", "classes"), TASKS)
def test_value_and_gradient(loss, classes, name, store):
    if (loss, classes) == ("hinge", 3) and name in ("linear", "cubic"):
        classes = 2  # These fit each class against the rest as a problem of its own.
    random, hypothesis = np.random.default_rng(1), HYPOTHESES[name]
    X, y = curved(loss, classes, rows=60)
    X *= random.random(X.shape) < 0.7
    weights, offset = random.uniform(0, 2, 60), random.normal(size=60) if classes < 3 else None
    with open_dataset(store(X), y, weights=weights, offset=offset, classify=classes > 0) as data:
        objective, size = objective_and_size(data, hypothesis, loss)
        x = 0.3 * random.normal(size=size)
        found = objective.evaluate(x)
        differences = [
            (objective.evaluate(x + step).value - objective.evaluate(x - step).value) / 2e-6
            for step in 1e-6 * np.eye(size)
        ]
    raw, squares = by_hand(hypothesis, *objective.to_user(x), X)
    losses = row_losses(loss, y, raw + (0 if offset is None else offset))
    assert found.value == pytest.approx(np.average(losses, weights=weights) + L2 / 2 * squares)
    np.testing.assert_allclose(found.gradient, differences, rtol=1e-5, atol=1e-7 * found.value)

"""The reduced objective against NumPy, and its derivatives against finite differences."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

from streamopt.batch.coordinates import Coordinates, measure
from streamopt.batch.gram import Plan
from streamopt.batch.objective import Goal, Objective
from streamopt.batch.operands import Operands, Point
from streamopt.batch.rowset import RowSet
from streamopt.batch.shards import open_dataset
from streamopt.data import Block
from streamopt.model import get_loss
from tests.batch.reference import loss_for, objective, problem

LAYOUTS = {
    "rows": np.ascontiguousarray,
    "columns": np.asfortranarray,
    "float32": lambda X: X.astype(np.float32),
    "inside wider rows": lambda X: np.pad(X, ((0, 0), (1, 2)), constant_values=np.nan)[:, 1:-2],
    "inside longer columns": lambda X: np.asfortranarray(
        np.pad(X, ((0, 3), (0, 0)), constant_values=np.nan)
    )[:-3],
}


@given(
    st.integers(0, 1100), st.integers(0, 35), st.integers(0, 6), st.sampled_from(sorted(LAYOUTS))
)
def test_the_kernel_agrees_with_numpy_for_any_shape_and_layout(rows, dense, wide, layout):
    random = np.random.default_rng(rows)
    X = LAYOUTS[layout](random.standard_normal((rows, dense)))
    S = sparse.csr_array(random.standard_normal((rows, wide)).clip(0))
    y, weights, offset = random.random(rows).round(), random.random(rows), random.random(rows)
    point = Point(random.random(dense), random.standard_normal((1, dense + wide)), np.array([0.3]))
    block = Block(X, S if wide else None, y, weights, offset)

    sums = Operands(block).sums(get_loss("logistic").code, point, 3)

    A = np.hstack([X - point.centre, S.toarray(), np.ones((rows, 1))])
    z = A @ np.append(point.coef, 0.3) + offset
    p = 1 / (1 + np.exp(-z))
    curvature = weights * p * (1 - p)
    value = weights @ (np.logaddexp(0, z) - y * z)
    expected = [[value], weights * (p - y) @ A, curvature @ A, curvature @ A**2]
    assert_allclose(sums, np.concatenate(expected), rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("task", ["squared", "logistic", "softmax", "poisson", "huber"])
def test_value_gradient_and_hessian(task, form, intercept):
    X, y = problem(task, rows=60)
    random, loss = np.random.default_rng(1), get_loss(loss_for(task))
    weights = random.random(60)
    with open_dataset(form(X), y, weights=weights, classify=loss.classifies) as data:
        rows, outputs = RowSet(data), 3 if task == "softmax" else 1
        coordinates = Coordinates.of(measure(rows), rows.widths[0], outputs, intercept, 0.1)
        f = Objective(rows, Goal(loss, l2=0.1, intercept=intercept), coordinates, weights.sum())
        x = random.standard_normal(coordinates.size) / 3 + 5 * intercept * (task == "huber") * (
            np.arange(coordinates.size) == 4
        )
        found = f.evaluate(x, diagonal=True, plan=Plan(f.everything, joint=True))
        steps = 1e-6 * np.eye(len(x))
        gradient = [(f.value(x + step) - f.value(x - step)) / 2e-6 for step in steps]
        hessian = [(f.evaluate(x + s).gradient - f.evaluate(x - s).gradient) / 2e-6 for s in steps]
        products = [f.hessian_product(x, unit) for unit in np.eye(len(x))]
        blocks = f.evaluate(x, plan=Plan(f.everything)).matrices

    expected = objective(loss.name, X, y, *f.to_user(x), l2=0.1, weights=weights)
    assert found.value == pytest.approx(expected, rel=1e-12)
    assert_allclose(found.gradient, gradient, atol=1e-7)
    assert_allclose(found.matrices[0] + np.diag(f.stiffness), hessian, atol=1e-7)
    assert_allclose(products, hessian, atol=1e-7)
    assert_allclose(found.diagonal.ravel(), found.matrices[0].diagonal(), atol=1e-12)
    assert_allclose(blocks[0], found.matrices[0][: len(blocks[0]), : len(blocks[0])], atol=1e-12)

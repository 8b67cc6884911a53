import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax

import streamopt as so
from streamopt.model import get_loss
from streamopt.model.formulas import pointwise_terms, softmax_terms
from tests.batch.reference import row_losses


@given(
    st.sampled_from(["squared", "logistic", "hinge", "poisson", "huber"]),
    st.integers(0, 20),
    st.floats(-8, 8),
)
def test_values_and_derivatives(name, target, z):
    loss = get_loss(name)
    y, near = (
        np.full(3, float(target % 2 if loss.classifies else target)),
        z + np.array([-1e-6, 0, 1e-6]),
    )
    values, slopes, curvatures = pointwise_terms(loss.code, y, near)
    assert values == pytest.approx(row_losses(name, y, near), abs=1e-11)
    # Each derivative lies between the differences on its two sides, even at a bend.
    for function, derivative in [
        (values, slopes[1]),
        *[(slopes, curvatures[1])] * (name != "hinge"),
    ]:
        sides = np.diff(function) / 1e-6
        assert sides.min() - 1e-4 <= derivative <= sides.max() + 1e-4


def test_the_logistic_loss_keeps_its_precision_in_the_tails():
    z = np.linspace(-150, 150, 30_001)
    values, slopes, curvatures = pointwise_terms(get_loss("logistic").code, np.ones_like(z), z)
    np.testing.assert_allclose(values, np.logaddexp(0, -z), rtol=1e-14)
    np.testing.assert_allclose(slopes, -expit(-z), rtol=1e-14)
    np.testing.assert_allclose(curvatures, expit(z) * expit(-z), rtol=1e-14)


@pytest.mark.parametrize("name", ["squared", "logistic", "hinge", "poisson", "huber", "zero-one"])
def test_a_bad_prediction_never_gives_a_finite_loss(name):
    for y in (0.0, 1.0):
        losses = get_loss(name).row_losses(np.full(2, y), np.array([math.nan, math.inf]))
        assert not np.isfinite(losses).any()


def test_softmax():
    z, y = np.random.default_rng(0).normal(0, 30, (50, 4)), np.arange(50.0) % 4
    losses, probabilities = softmax_terms(y, z)
    np.testing.assert_allclose(losses, row_losses("logistic", y, z), atol=1e-12)
    np.testing.assert_allclose(probabilities, softmax(z, axis=1), rtol=1e-13)


def test_a_formula_that_cannot_be_compiled_is_refused():
    with pytest.raises(so.SettingsError, match="value, slope, curvature"):
        so.custom_loss("short", lambda y, z: z - y)


def test_a_namesake_with_another_link_does_not_change_a_saved_model(tmp_path):
    def squared(y, z):
        return (z - y) ** 2 / 2, z - y, 1.0

    X = np.arange(5.0)[:, None]
    so.fit(X, X[:, 0], loss=so.custom_loss("namesake", squared)).save(tmp_path / "model")
    so.custom_loss("namesake", squared, link="log")
    model = so.load(tmp_path / "model")
    np.testing.assert_allclose(model.predict(X), X[:, 0], atol=1e-6)
    with pytest.raises(so.SettingsError, match="link='identity'"):
        so.evaluate(model, X, X[:, 0])

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot

import streamopt as so

NAME = "<img src=x onerror=1>"


@pytest.fixture(autouse=True)
def no_windows():
    matplotlib.use("agg")
    yield
    pyplot.close("all")


@pytest.fixture
def data():
    x = np.random.default_rng(0).normal(size=(2, 200))
    return {NAME: x[0]}, np.where(x[0] + x[1] > 0, "<b>yes</b>", "no")


def test_a_report_plots_its_history_and_its_path(data):
    report = so.fit(*data, l2="auto", client=False).report
    objective, gradient, path = report.plot().axes
    assert list(objective.lines[0].get_ydata()) == [step.objective for step in report.history]
    assert gradient.get_yscale() == "log"
    assert len(path.lines[0].get_xdata()) == len(report.path)


def test_notebooks_show_models_and_learners_with_text_escaped(data):
    learner = so.Learner()
    assert learner._repr_html_() is None  # Jupyter then shows the plain text.
    learner.learn(*data)
    model = so.fit(*data, client=False)
    for shown, word in ((model, "converged"), (learner, "recent accuracy")):
        html = shown._repr_html_()
        assert all(part in html for part in (word, "&lt;img", "&lt;b&gt;yes"))
        assert "<img" not in html
    assert f"{model.coef[0]:.6g}" in model._repr_html_()


def test_paths_are_drawn_and_a_diverging_one_does_not_set_the_frame():
    def bowl(w):
        return w @ w

    runs = {f"step {s}": so.minimize(bowl, [1.0, 2.0], solver="gd", step=s) for s in (0.1, 1.1)}
    axes = so.plot_paths(bowl, runs)
    assert axes.lines[0].get_xydata()[:3] == pytest.approx(np.outer([1, 0.8, 0.64], [1, 2]))
    assert max(axes.get_ylim()) < 5
    assert "diverged" in axes.get_legend().get_texts()[1].get_text()
    with pytest.raises(so.SettingsError, match="3 parameters"):
        so.plot_paths(bowl, {"wide": so.minimize(bowl, np.ones(3))})

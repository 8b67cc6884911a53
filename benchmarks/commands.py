"""The command line as whole processes, and scoring and model files from Python."""

import subprocess
import sys
import tempfile
from contextlib import chdir, contextmanager
from functools import partial
from pathlib import Path

import streamopt as so
from benchmarks.datasets import generate
from benchmarks.harness import Figure, best_time

SCRIPT = "pandas + scikit-learn script"
READ = "import pickle, pandas; X = pandas.read_csv('data.csv'); y = X.pop('y'); "
LOAD = "model = pickle.load(open('peer.pickle', 'rb')); "
SCRIPTS = {
    "fit data.csv --target y -o ours.model": READ
    + "from sklearn.linear_model import LogisticRegression; "
    "model = LogisticRegression(solver='newton-cholesky').fit(X, y); "
    "pickle.dump(model, open('peer.pickle', 'wb'))",
    "learn data.csv --target y -o online.model": READ
    + "from sklearn.linear_model import SGDClassifier; "
    "model = SGDClassifier('log_loss').partial_fit((X - X.mean()) / X.std(), y, classes=[0, 1]); "
    "pickle.dump(model, open('online.pickle', 'wb'))",
    "predict ours.model data.csv -o ours.csv": READ
    + LOAD
    + "pandas.DataFrame(model.predict_proba(X)).assign(prediction=model.predict(X))"
    ".to_csv('peer.csv', index=False)",
    "evaluate ours.model data.csv": READ
    + LOAD
    + "from sklearn import metrics; p = model.predict_proba(X)[:, 1]; "
    "print(metrics.log_loss(y, p), metrics.accuracy_score(y, p > 0.5)); "
    "print(metrics.roc_auc_score(y, p))",
    "inspect ours.model": "import pickle; "
    + LOAD
    + "print(dict(zip(model.feature_names_in_, model.coef_[0])))",
}


def process_time(*arguments):
    def run():
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)

    return best_time(run, repeats=3, enough=4)[0]


def command_time(line):
    return process_time("-m", "streamopt.cli", *line.split())


@contextmanager
def folder_with_csv(rows):
    import polars

    X, y = generate("logistic", rows, width=20)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        table = polars.DataFrame(X).with_columns(y=y.astype(int))
        table.write_csv("data.csv", float_precision=5)
        yield


def start_up():
    yield Figure("`import streamopt`", process_time("-c", "import streamopt"), "the limit", 0.3)
    yield Figure("`streamopt --help`", command_time("--help"), "the limit", 0.3)


def commands(rows):
    with folder_with_csv(rows):
        for line, script in SCRIPTS.items():
            if line.startswith("inspect") and rows > 1000:
                continue
            case = f"`streamopt {line.split()[0]}`, CSV of {rows:,} × 20"
            yield Figure(case, command_time(line), SCRIPT, process_time("-c", script))


def small_files():
    yield from commands(1000)


def large_files():
    yield from commands(2_000_000)


def scoring():
    from sklearn import metrics
    from sklearn.linear_model import LogisticRegression

    def scores(X, y):
        p = peer.predict_proba(X)[:, 1]
        return (
            metrics.log_loss(y, p),
            metrics.accuracy_score(y, p > 0.5),
            metrics.roc_auc_score(y, p),
        )

    all_X, all_y = generate("logistic", 1_000_000, width=20)
    model = so.fit(all_X, all_y)
    peer = LogisticRegression(solver="newton-cholesky").fit(all_X[:20_000], all_y[:20_000])
    for rows in (1000, 1_000_000):
        X, y = all_X[:rows], all_y[:rows]
        pairs = {
            "predict": (partial(model.predict, X), partial(peer.predict, X)),
            "predict_proba": (partial(model.predict_proba, X), partial(peer.predict_proba, X)),
            "evaluate": (partial(so.evaluate, model, X, y), partial(scores, X, y)),
        }
        for name, pair in pairs.items():
            ours, theirs = (1000 * best_time(work, repeats=20, enough=0.5)[0] for work in pair)
            yield Figure(f"`{name}`, {rows:,} × 20", ours, "scikit-learn", theirs, "ms")


def model_files():
    import joblib
    from sklearn.linear_model import LogisticRegression

    X, y = generate("logistic", 5000, width=100)
    model, peer = so.fit(X, y), LogisticRegression(solver="newton-cholesky").fit(X, y)
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "ours"), Path(folder, "theirs")
        pairs = {
            "save": (partial(model.save, ours), partial(joblib.dump, peer, theirs)),
            "load": (partial(so.load, ours), partial(joblib.load, theirs)),
        }
        for name, pair in pairs.items():
            own, other = (1000 * best_time(work, repeats=50)[0] for work in pair)
            remark = "ours waits for the disk; joblib does not" if name == "save" else ""
            yield Figure(
                f"{name} a model of 100 features", own, "joblib", other, "ms", remark=remark
            )


CASES = [start_up, small_files, large_files, scoring, model_files]

"""Compile the kernels that most jobs use, so that containers start with them cached."""

import numpy as np
from scipy import sparse

import streamopt as so
from workers.producer import orders


def main() -> None:
    rng = np.random.default_rng(0)
    table = orders(100_000, 0, rng)
    so.Learner(init=so.fit(table, "late")).learn(table, "late")
    X = rng.normal(size=(100_000, 10))
    score = X[:, 0] + rng.normal(size=len(X))
    for features in (X, X.astype(np.float32), sparse.csr_array(X)):
        for target in (score, score > 0, np.where(score > 1, "high", (score > 0).astype(str))):
            so.fit(features, target).predict(features)
            so.Learner().learn(features[:100], target[:100])


if __name__ == "__main__":
    main()

"""Generated and public data that several benchmarks use."""

import gzip
from pathlib import Path

import numpy as np
from scipy.signal import lfilter

from benchmarks.harness import SkippedError, data_file


def columns(rows, width, correlated, rng):
    """Standard normal columns, or neighbours correlated at 0.8 with mixed scales and offsets."""
    X = rng.standard_normal((rows, width))
    slopes = rng.standard_normal(width) * 2 / np.sqrt(width)
    if not correlated:
        return X, X @ slopes
    X[:, 0] /= 0.6
    X = lfilter([0.6], [1, -0.8], X)
    signal = X @ slopes
    X += rng.uniform(-3, 3, width)
    X *= rng.permutation(np.geomspace(0.1, 10, width))
    return X, signal


def generate(task, rows=1_000_000, width=100, correlated=True, seed=0):
    """Features and a target that follows the model of the named loss."""
    rng = np.random.default_rng(seed)
    X, signal = columns(rows, width, correlated, rng)
    if task == "poisson":
        return X, rng.poisson(np.exp(0.5 + signal / 4)).astype(float)
    if task == "squared":
        return X, 3 + signal + rng.standard_normal(rows)
    if task == "huber":
        return X, 3 + signal + rng.standard_t(2, rows)
    return X, (signal + rng.logistic(size=rows) > 0.5).astype(float)


def several_classes(X, classes, seed):
    """Labels that follow a softmax model of the columns."""
    rng = np.random.default_rng(seed)
    scores = X @ rng.standard_normal((X.shape[1], classes))
    scores = 2 * (scores - scores.mean(axis=0)) / scores.std(axis=0)
    return np.argmax(scores + rng.gumbel(size=scores.shape), axis=1).astype(float)


def sms_tfidf():
    """Weighted words and pairs of words of 5,574 text messages, and whether each is spam."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    lines = data_file("SMSSpamCollection").read_text("utf-8").rstrip("\n").split("\n")
    labels, texts = zip(*(line.split("\t", 1) for line in lines), strict=True)
    return TfidfVectorizer(ngram_range=(1, 2)).fit_transform(texts), np.equal(labels, "spam") * 1.0


def bags_of_words(rows=100_000, width=50_000, seed=0):
    """Indicators of about 35 words a row, with Zipf's frequencies, of which a tenth matter."""
    from scipy import sparse

    rng = np.random.default_rng(seed)
    words = ((rng.zipf(1.2, rows * 50) - 1) % width).astype(np.int32)
    starts = np.arange(rows + 1, dtype=np.int32) * 50
    X = sparse.csr_matrix((np.ones(len(words)), words, starts), shape=(rows, width))
    X.sum_duplicates()
    X.data[:] = 1
    score = X @ (rng.standard_normal(width) * (rng.random(width) < 0.1)) + rng.logistic(size=rows)
    return X, (score > np.median(score)).astype(float)


def flights_one_hot():
    """Six numeric columns as they are and four one-hot, as a CSR matrix, and `delayed`."""
    import pandas as pd
    from scipy import sparse
    from sklearn.preprocessing import OneHotEncoder

    table = pd.read_csv(data_file("flights2013.csv.gz")).drop(columns=["arr_delay", "dep_delay"])
    y = table.pop("delayed").to_numpy(float)
    numbers, text = table.select_dtypes("number"), table.select_dtypes(exclude="number")
    parts = [sparse.csr_matrix(numbers.to_numpy(float)), OneHotEncoder().fit_transform(text)]
    return sparse.hstack(parts, format="csr"), y


def fashion_mnist():
    """Training and test images, scaled to [0, 1], with their labels (Xiao, Rasul and Vollgraf)."""
    folder = Path("/usr/share/datasets/fashion-mnist")
    if not folder.exists():
        raise SkippedError("needs Debian's dataset-fashion-mnist")

    def read(name, header):
        return np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header)

    return [
        (
            read(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 784) / 255,
            read(f"{part}-labels-idx1-ubyte.gz", 8).astype(int),
        )
        for part in ("train", "t10k")
    ]

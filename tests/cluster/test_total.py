import math
import pickle
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamopt.batch.shards.placement import Capacity, improve
from streamopt.batch.shards.total import Total
from streamopt.threads import map_on_threads


def total_of(terms):
    total = Total()
    for term in terms:
        total.add(np.array([term, -term]))
    return total


@given(st.lists(st.floats(-1e300, 1e300), min_size=1, max_size=30), st.randoms())
def test_any_order_and_grouping_gives_the_same_accurate_sum(terms, random):
    expected = total_of(terms).value()
    random.shuffle(terms)
    totals = [total_of(terms[k::4]) for k in range(4)]
    while len(totals) > 1:
        random.shuffle(totals)
        totals[0].merge(totals.pop())
    assert totals[0].value().tobytes() == expected.tobytes()
    exact, largest = float(sum(map(Fraction, terms))), max(map(abs, terms))
    assert abs(expected[0] - exact) <= 2 * math.ulp(exact) + len(terms) * largest * 2.0**-63


@given(st.floats(allow_nan=False, allow_subnormal=True))
def test_one_term_comes_back_exactly(term):
    assert total_of([term]).value().tolist() == [term, -term]


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ([1, np.inf], np.inf),
        ([np.inf, -np.inf], np.nan),
        ([np.nan, 2], np.nan),
        ([1e308] * 2, np.inf),
    ],
)
def test_non_finite_sums_stay_so(terms, expected):
    np.testing.assert_equal(total_of(map(float, terms)).value()[0], expected)


@pytest.mark.parametrize("count", [2, 5, 30])
def test_long_vectors_add_alike_here_and_in_pickled_parts(count):
    random = np.random.default_rng(count)
    terms = random.normal(size=(count, 1000)) * 10.0 ** random.integers(-30, 30, (count, 1000))
    terms[:, ::7] = 0
    whole, *parts = Total(), Total(), Total()
    for number, term in enumerate(terms):
        whole.add(term)
        parts[number % 2].add(term)
    first, second = pickle.loads(pickle.dumps(parts))
    second.merge(first)
    value = whole.value()
    assert second.value().tobytes() == value.tobytes()
    np.testing.assert_allclose(value, [math.fsum(column) for column in terms.T], rtol=1e-15)


def test_terms_of_another_length_are_refused():
    with pytest.raises(ValueError, match="same length"):
        total_of([1.0]).add(np.zeros(3))


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(1, 100)), min_size=1, max_size=30))
def test_moves_shorten_the_pass_and_respect_memory(chunks):
    owners, sizes = zip(*chunks, strict=True)
    workers = {"a": Capacity(1, 1e9), "b": Capacity(2, 1e9), "c": Capacity(1, 0)}

    def slowest(owners):
        pairs = list(zip(owners, sizes, strict=True))
        return max(sum(s for o, s in pairs if o == a) / w.threads for a, w in workers.items())

    better = improve(owners, sizes, workers)
    moved = (
        [new for old, new in zip(owners, better.owners, strict=True) if old != new]
        if better
        else []
    )
    assert "c" not in moved
    assert not better or 1 - slowest(better.owners) / slowest(owners) == pytest.approx(
        better.saving
    )


def test_equal_chunks_are_shared_out_by_threads():
    workers = {"a": Capacity(1, 1e9), "b": Capacity(3, 1e9)}
    assert improve(["a"] * 16, [5] * 16, workers).owners.count("b") == 12
    assert improve(["a"] * 4 + ["b"] * 12, [5] * 16, workers) is None


def test_threads_report_the_earliest_error_and_restore_blas():
    from threadpoolctl import threadpool_info

    def blas_threads(_=None):
        return [each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"]

    def fail_from_five(number):
        if number >= 5:
            raise KeyError(number)

    before = blas_threads()
    assert map_on_threads(blas_threads, range(2)) == [[1] * len(before)] * 2
    with pytest.raises(KeyError, match="5"):
        map_on_threads(fail_from_five, range(50), threads=4)
    with ThreadPoolExecutor(1) as another:  # As on a worker, where passes change threads.
        during = another.submit(map_on_threads, blas_threads, range(2)).result()[0]
    assert during == [1] * len(before)
    assert blas_threads() == before

"""Time to an accurate fit, ours beside the fastest peer's, all scored by one objective."""

import time
import warnings

import numpy as np

from benchmarks.harness import Figure, best_time
from tests.batch.reference import objective

__all__ = ["objective", "race"]


def race(case, ours, peers, score, best, our_gap=1e-8, their_gap=1e-6):
    """`peers` maps a name to fits in order of rising effort. Its first accurate one counts.

    If no peer is accurate, the one that came closest is shown, and the remark says so.
    """
    ours()
    seconds, fitted = best_time(ours, 30, enough=1.0)
    gap = score(fitted) / best - 1
    if gap > our_gap:
        raise AssertionError(f"{case}: our objective is {gap:.1e} above the optimum")
    results = []
    with warnings.catch_warnings(action="ignore"):
        for name, attempts in peers.items():
            # More effort is only slower, so stop once the peer is behind another, or hopelessly so.
            limit = min([max(10 * seconds, 2.5), *(t for behind, t, _ in results if not behind)])
            for attempt in attempts:
                time.sleep(0.2)  # BLAS threads spin for a while after their last job.
                theirs, fitted = best_time(attempt, 1)
                behind = score(tuple(map(np.asarray, fitted))) / best - 1
                if behind <= their_gap or theirs > 2 * limit:
                    break
            if theirs < 10 and behind <= their_gap:
                theirs = min(theirs, best_time(attempt, 30 if theirs < 1 else 1, enough=1.0)[0])
            results.append((behind if behind > their_gap else 0, theirs, name))
    behind, theirs, name = min(results)
    remark = f"no peer got there; this one ended {behind:.0e} above" if behind else ""
    return Figure(case, seconds, name, theirs, remark=remark)

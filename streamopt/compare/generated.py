"""The built-in study's generated data. Any process can make any shard from its number."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from streamopt.compare.sources import Placed, joined
from streamopt.data import Block, Floats

WIDTH = 20
_SHARD_ROWS = 125_000
_LAGS = np.abs(np.subtract.outer(np.arange(WIDTH), np.arange(WIDTH)))
_MIXING = np.linalg.cholesky(0.8**_LAGS).T.astype(np.float32)
_STEADY, _HELD_OUT, _DRIFTING = range(3)


@dataclass(frozen=True)
class Steady:
    """Correlated, unscaled columns, and two classes that follow one logistic model."""

    rows: int
    seed: int
    bytes_per_row: float = 4 * WIDTH + 8

    def head(self, rows: int) -> Steady:
        return replace(self, rows=min(rows, self.rows))

    def block(self, start: int, stop: int) -> Block:
        return joined(
            [
                _recent_shard(self.seed, first).take(slice(max(start - first, 0), stop - first))
                for first in range(start - start % _SHARD_ROWS, stop, _SHARD_ROWS)
            ]
        )

    def held_out(self, rows: int) -> Block:
        return _draw(self.seed, (_HELD_OUT,), rows, _slopes(self.seed))

    def scatter(self, client: Any) -> Placed:
        import dask.array as da
        from dask.delayed import delayed

        X, y = [], []
        for first in range(0, self.rows, _SHARD_ROWS):
            rows = min(_SHARD_ROWS, self.rows - first)
            shard = delayed(_shard)(self.seed, first, rows)
            X.append(da.from_delayed(shard.dense, (rows, WIDTH), np.float32))
            y.append(da.from_delayed(shard.target, (rows,), np.float64))
        collections = client.persist([da.concatenate(X), da.concatenate(y)], optimize_graph=False)
        return dict(zip(("X", "y"), collections, strict=True))


def drifting(rows: int, seed: int) -> Block:
    """Half of the coefficients change sign at 45% of the rows, the rest at 75%."""
    slopes, blocks = _slopes(seed), []
    for era, share in enumerate((0.45, 0.3, 0.25)):
        if era:
            slopes = np.where(np.arange(WIDTH) % 2 == era % 2, -slopes, slopes)
        blocks.append(_draw(seed, (_DRIFTING, era), round(share * rows), slopes))
    return joined(blocks)


@lru_cache(maxsize=2)
def _recent_shard(seed: int, first: int) -> Block:
    return _shard(seed, first, _SHARD_ROWS)


def _shard(seed: int, first: int, rows: int) -> Block:
    return _draw(seed, (_STEADY, first), rows, _slopes(seed))


def _slopes(seed: int) -> Floats:
    return np.random.default_rng(seed).normal(0, 2 / np.sqrt(WIDTH), WIDTH)


def _draw(seed: int, key: tuple[int, ...], rows: int, slopes: Floats) -> Block:
    """Fewer rows under the same key are the first of these."""
    features, noise = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key)).spawn(2)
    X = features.standard_normal((rows, WIDTH), np.float32) @ _MIXING
    y = X @ slopes.astype(np.float32) + noise.logistic(size=rows) > 0.5
    X += np.linspace(-3, 3, WIDTH, dtype=np.float32)
    X *= np.geomspace(0.1, 10, WIDTH, dtype=np.float32)
    return Block(X, target=y.astype(float))

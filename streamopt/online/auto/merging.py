"""Merging filters: each weight is the parts' mean, weighted by how sure each part is of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from streamopt.compiled import strict_kernel
from streamopt.data.block import Floats
from streamopt.online.arrays import moved, restated
from streamopt.online.auto import layout as at
from streamopt.online.auto.layout import (
    FILTERS,
    HEADER,
    LAST_SEEN,
    MEAN,
    PULL,
    SCALE,
    SHOWN,
    VARIANCE,
)
from streamopt.online.loops import span
from streamopt.online.rows import TINY, Places
from streamopt.online.rule import Part
from streamopt.online.scaling import INVERSE, Scaler
from streamopt.vectors import load4, pointer, shifted, store

if TYPE_CHECKING:
    from streamopt.online.auto.rule import Filters


def invert(matrices: Floats) -> Floats:
    """Invert symmetric matrices that should be positive definite apart from their empty rows."""
    diagonal = matrices.diagonal(axis1=-2, axis2=-1)
    scale = (diagonal > 0) / np.sqrt(diagonal.clip(TINY))
    scales = scale[..., None] * scale[..., None, :]
    empty = (scale == 0)[..., None] * np.eye(scale.shape[-1])
    values, vectors = np.linalg.eigh(matrices * scales + empty)
    inverse: Floats = (vectors / values.clip(1e-13)[..., None, :]) @ vectors.mT * scales
    return (inverse + inverse.mT) / 2


def merge_dense(
    into: Filters, parts: Sequence[Part[Filters]], frames: Sequence[tuple[Places, Scaler]]
) -> None:
    pairs = zip(parts, frames, strict=True)
    views = [_seen_from(into, part.rule, *frame) for part, frame in pairs if part.share > 0]
    fields, matrices = (np.array(arrays) for arrays in zip(*views, strict=True))
    n, in_use = into.covered, into.scaler.table[INVERSE] > 0
    means, precision = fields[:, :, :, MEAN], 1 / fields[:, :, :, VARIANCE].clip(TINY)
    into.dense[:, :, MEAN] = (means * precision).sum(axis=0) / precision.sum(axis=0)
    into.dense[:, :, VARIANCE] = in_use / precision.mean(axis=0)
    into.dense[:, :, PULL], into.dense[:, :, SHOWN] = fields[:, :, :, PULL].mean(axis=0), 1.0
    precisions = invert(matrices)
    covariance = invert(precisions.mean(axis=0))
    # Solving for the offset from the parts' mean keeps rounding error out of large weights.
    middle = means[..., :n].mean(axis=0)
    pulls = precisions @ (means[..., :n] - middle)[..., None]
    into.dense[:, :, MEAN, :n] = middle + (covariance @ pulls.mean(axis=0))[..., 0]
    into.covariance[:, :n], into.covariance[:, n:] = covariance[:, 0], 0.0
    into.marks[at.ANCHOR] = into.scaler.table[INVERSE]


def _seen_from(into: Filters, own: Filters, slots: Places, scaler: Scaler) -> tuple[Floats, Floats]:
    """A part's dense fields and covariances, on the merged columns and their pooled readings."""
    n, fields = into.covered, moved(own.dense, slots, into.scaler.slots)
    known = moved(own.marks[at.ANCHOR], slots, into.scaler.slots) > 0
    prior = into.priors() * (into.scaler.table[INVERSE] > 0)
    fields[:, :, VARIANCE] = np.where(known, fields[:, :, VARIANCE], prior)
    matrices = fields[:, :, VARIANCE, :n, None] * np.eye(n)
    (kept,) = np.nonzero((slots[: own.covered] < n) & known[slots[: own.covered]])
    matrices[:, 0, slots[kept, None], slots[kept]] = own.matrices()[:, kept[:, None], kept]
    ratio, shift = scaler.change_to(into.scaler)
    fields[:, :, MEAN] = restated(fields[:, :, MEAN], ratio, shift)
    fields[:, :, VARIANCE] *= ratio**2
    fields[:, :, PULL] /= ratio
    return fields, restated(restated(matrices, ratio[:n], shift[:n]).mT, ratio[:n], shift[:n])


def merge_sparse(into: Filters, parts: Sequence[Part[Filters]], since: float) -> None:
    """Only the parts that have met a feature since they parted have a say in its weight."""
    voices = np.zeros(into.sparse_width)
    for part in parts:
        records = part.rule.sparse[: len(part.sparse)]
        places = np.array(part.sparse[: len(records)], np.int64)
        if len(records):  # Loading a process's first kernel takes a third of a second.
            _fold_in(into.sparse, voices, records, places, since, into.fields)


@strict_kernel
def _fold_in(
    merged: Floats, voices: Floats, records: Floats, places: Places, since: float, fields: int
) -> None:
    for feature in span(0, len(records)):
        if records[feature, LAST_SEEN] <= since:
            continue
        length, earlier = records.shape[1], voices[places[feature]]
        own = shifted(pointer(records), feature * length)
        into = shifted(pointer(merged), places[feature] * length)
        voices[places[feature]] += 1
        if earlier == 0 or into[SCALE] == 0:
            for j in span(0, length):
                into[j] = own[j]
        elif own[SCALE] > 0:
            for j in span(HEADER, length, fields):
                theirs, ours = earlier / load4(into, j + FILTERS), 1.0 / load4(own, j + FILTERS)
                share = ours / (theirs + ours)
                for k in span(j, j + fields, 2 * FILTERS):  # The means, and any pulls.
                    store(into, k, load4(into, k) + (load4(own, k) - load4(into, k)) * share)
                store(into, j + FILTERS, (earlier + 1) / (theirs + ours))

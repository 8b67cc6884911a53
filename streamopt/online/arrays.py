"""Rearranging the arrays that rules keep."""

import numpy as np

from streamopt.data.block import Floats
from streamopt.model.container import State
from streamopt.online.rows import Places


def padded(array: Floats, width: int) -> Floats:
    """Cut or padded with zeros along the last axis."""
    result = np.zeros((*array.shape[:-1], width))
    result[..., : array.shape[-1]] = array[..., :width]
    return result


def joined(dense: Floats, dense_width: int, sparse: Floats, sparse_width: int) -> Floats:
    return np.concatenate([padded(dense, dense_width), padded(sparse, sparse_width)], axis=-1)


def moved(array: Floats, slots: Places, width: int) -> Floats:
    """With each of the first entries of the last axis at its place among `width`."""
    result = np.zeros((*array.shape[:-1], width))
    result[..., slots] = array[..., : len(slots)]
    return result


def restated(weights: Floats, ratio: Floats, shift: Floats) -> Floats:
    """Weights that give the same scores on new readings."""
    result = weights * ratio
    result[..., 0] += weights @ shift
    return result


def reciprocal(values: Floats) -> Floats:
    """With zero for zero."""
    return np.divide(1, values, out=np.zeros(values.shape), where=values > 0)


def fill_from(state: State, arrays: dict[str, Floats]) -> None:
    """Kernels trust the arrays' shapes, so a state's must be those that growth would give."""
    for name, array in arrays.items():
        if state[name].shape != array.shape:
            raise ValueError(f"the learner's {name} array has the wrong shape")
        array[...] = state[name]

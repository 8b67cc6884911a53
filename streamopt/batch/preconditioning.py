"""Estimates of the Hessian that cost a few passes, and their use as preconditioners.

Narrow data gets the whole matrix. Wide data gets it for the dense and the most frequent sparse
columns (the head), and a diagonal for the rest.
"""

import math
from dataclasses import replace

import numpy as np

from streamopt.batch.gram import Plan, count_entries
from streamopt.batch.objective import Evaluation, Objective
from streamopt.batch.rowset import RowSet
from streamopt.data.block import Floats
from streamopt.optimize import Problem
from streamopt.optimize.problem import Operator
from streamopt.optimize.quadratic import Quadratic

_LARGEST_HEAD = 2048
_LARGEST_JOINT = 768
# Relative to the diagonal. It keeps rounding errors from moving dependent columns far apart.
_JITTER = 1e-12


def head_size(rows: RowSet, outputs: int) -> int:
    """As many columns as keep the factorisation, and its use, cheap beside the passes."""
    width = sum(rows.widths)
    affordable = max((400 * rows.count * rows.entries_per_row) ** (1 / 3), 256 / outputs)
    largest = min(affordable, _LARGEST_HEAD, 4096 / math.sqrt(outputs))
    return width if width <= largest else int(largest / 2)


def is_whole(rows: RowSet, outputs: int) -> bool:
    """Whether one matrix can cover every parameter."""
    width = sum(rows.widths)
    fits = outputs == 1 or outputs * (width + 1) <= _LARGEST_JOINT
    return fits and head_size(rows, outputs) == width


def choose_plan(objective: Objective, growth: int = 1) -> Plan:
    rows, coordinates = objective.rows, objective.coordinates
    size, dense = head_size(rows, coordinates.outputs), coordinates.dense
    size = max(size, min(growth * size, coordinates.width, _LARGEST_HEAD // coordinates.outputs))
    if objective.goal.has_kinks and not is_whole(rows, coordinates.outputs):
        return Plan(np.arange(0))  # A solver that keeps to a face can use only the diagonal.
    if size <= dense or size == coordinates.width:
        return Plan(np.arange(size), joint=is_whole(rows, coordinates.outputs))
    frequent = np.sort(np.argsort(-rows.sum(count_entries), kind="stable")[: size - dense])
    return Plan(np.concatenate([np.arange(dense), dense + frequent]))


def rows_for_hessian(objective: Objective) -> float:
    """Enough rows for a good matrix, and where the matrix is dear, fewer."""
    rows = objective.rows
    head = head_size(rows, objective.coordinates.outputs) + 1
    affordable = 100 * rows.count * rows.entries_per_row / min(rows.entries_per_row, head) ** 2
    return max(min(max(0.02 * rows.count, 60 * head), affordable), 5 * head, 4000)


def estimate(objective: Objective, x: Floats, plan: Plan, known: Evaluation | None) -> Evaluation:
    """The exact diagonal, and the head's matrix from the rows that matter most to it.

    `known` is an evaluation at `x` with its diagonal, if there is one.
    """
    wanted = rows_for_hessian(objective)
    if objective.rows.count <= 2 * wanted or not len(plan.head):
        return objective.evaluate(x, diagonal=True, plan=plan)
    known = known or objective.evaluate(x, diagonal=True)
    assert known.squares is not None
    squares = known.squares.sum(axis=0) / (1 if plan.joint else len(known.squares))
    covered = np.append(plan.head, -1)
    covered = covered[squares[covered] > 0]
    leverage = np.zeros(len(squares))
    leverage[covered] = wanted / max(len(covered), 1) / squares[covered]
    sampled = objective.evaluate(x, plan=plan._replace(leverage=leverage))
    return known._replace(plan=sampled.plan, matrices=sampled.matrices)


def whole_hessian(objective: Objective, found: Evaluation) -> Floats:
    """The matrix of a joint plan that covers every column, with the penalty's part added."""
    assert found.matrices is not None
    matrix: Floats = found.matrices[0].copy()
    outputs = objective.coordinates.outputs
    diagonal = matrix.ravel()[:: len(matrix) + 1]
    noise = objective.coordinates.noise_floor * diagonal[-1:]
    diagonal += _JITTER * diagonal + objective.stiffness + noise
    if outputs > 1:
        # Softmax ignores a shift of all classes. Stiffening that direction keeps steps out of it.
        stiffening = diagonal.reshape(outputs, -1).mean(axis=0) / outputs
        stiffening[: objective.coordinates.width] *= not objective.goal.has_kinks
        matrix += np.tile(np.diag(stiffening), (outputs, outputs))
    return matrix


def preconditioned(objective: Objective, found: Evaluation) -> Problem:
    """The objective's problem, with the curvature in `found` for a solver to start from."""
    assert found.plan is not None
    problem = replace(objective.problem(), trust_scale=True)
    if found.plan.joint:
        return replace(problem, approximate_hessian=whole_hessian(objective, found))
    return replace(problem, preconditioner=_block_and_diagonal(objective, found))


def _block_and_diagonal(objective: Objective, found: Evaluation) -> Operator:
    assert found.plan is not None
    assert found.matrices is not None
    assert found.diagonal is not None
    coordinates = objective.coordinates
    least = coordinates.noise_floor * found.diagonal[:, -1:].max()
    if (
        objective.goal.loss.classifies
    ):  # Rows far from the boundary leave the intercept no curvature.
        least = least + coordinates.join(1e-9 * found.value, 1e-3 * found.value)
    stiffness = (objective.stiffness + least).reshape(coordinates.outputs, -1)
    # A column whose rows are all fitted has no curvature here, but has some a step away.
    diagonal = found.diagonal + stiffness + 1e-6 * (found.diagonal.mean() or 1.0)
    head = np.append(found.plan.head, [-1] * coordinates.intercept).astype(np.intp)
    blocks = [
        Quadratic(matrix + np.diag(extra[head] + 1e-9 * exact[head]))
        for matrix, extra, exact in zip(found.matrices, stiffness, diagonal, strict=True)
        if len(head) and not objective.goal.has_kinks
    ]
    balanced = coordinates.outputs > 1 and not objective.goal.has_kinks

    def apply(vector: Floats) -> Floats:
        table = vector.reshape(coordinates.outputs, -1)
        solved: Floats = table / diagonal
        for k, block in enumerate(blocks):
            solved[k, head] = block.solve(table[k, head])
        if balanced:  # At the optimum, each feature's coefficients sum to zero over the classes.
            solved -= solved.mean(axis=0)
        return solved.ravel()

    return apply

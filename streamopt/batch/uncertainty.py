"""What the Hessian at the optimum says: standard errors, rank, and curvature for a learner."""

from dataclasses import replace

import numpy as np

from streamopt.batch.objective import Evaluation, Goal, Objective
from streamopt.data.block import Floats
from streamopt.model.curvature import Curvature
from streamopt.model.formulas import LOGISTIC, POISSON, SQUARED
from streamopt.model.inference import StandardErrors

# A learner gets the matrix for this many columns, and a diagonal for the rest.
SHARED_COLUMNS = 128
# Eigenvalues below this, once the diagonal is scaled to 1, are rounding.
_DEPENDENT = 1e-12


def has_standard_errors(goal: Goal) -> bool:
    """The inverse Hessian is a covariance only for a plain maximum-likelihood fit."""
    return goal.loss.kind in (SQUARED, LOGISTIC, POISSON) and not (goal.l2 or goal.has_kinks)


def _equilibrated(objective: Objective, found: Evaluation) -> tuple[Floats, Floats]:
    """The matrix with a unit diagonal, or zero for a constant column, and the factors used."""
    assert found.matrices is not None
    matrix, coordinates = found.matrices[0], objective.coordinates
    varies = (coordinates.join(coordinates.spread, 1.0) > 0) & (matrix.diagonal() > 0)
    factors = varies / np.sqrt(np.where(varies, matrix.diagonal(), 1.0))
    return matrix * factors * factors[:, None], factors


def rank_and_condition(objective: Objective, found: Evaluation) -> tuple[int | None, float | None]:
    plan, coordinates = found.plan, objective.coordinates
    if plan is None or not plan.joint or not 0 < coordinates.size <= 256:
        return None, None
    values = np.linalg.eigvalsh(_equilibrated(objective, found)[0])
    values = values[values > _DEPENDENT]
    if not len(values):
        return None, None
    rank = round(len(values) / max(coordinates.outputs - 1, 1))
    # A sample can prove that columns are independent, but not that they are dependent.
    is_known = found.is_exact or rank == coordinates.size // coordinates.outputs
    return rank if is_known else None, float(values[-1] / values[0])


def standard_errors(objective: Objective, found: Evaluation) -> StandardErrors | None:
    """Weights count as frequencies. Softmax coefficients are those that sum to zero."""
    coordinates = objective.coordinates
    outputs, width = coordinates.outputs, coordinates.width
    matrix, factors = _equilibrated(objective, found)
    values, vectors = np.linalg.eigh(matrix)
    kept = values > _DEPENDENT
    dispersion, freedom = 1.0, None
    if objective.goal.loss.kind == SQUARED:
        freedom = objective.weight - int(kept.sum())
        if freedom <= 0:
            return None
        dispersion = 2 * found.value * objective.weight / freedom

    def in_user_units(directions: Floats) -> Floats:
        table = directions.T.reshape(directions.shape[1], outputs, -1)
        table = table - table.mean(axis=1, keepdims=True) * (outputs > 1)
        coef = table[..., :width] / coordinates.scale
        intercept = (table[..., -1] - coef @ coordinates.centre) * coordinates.intercept
        return np.concatenate([coef, intercept[..., None]], axis=-1)

    root = in_user_units(factors[:, None] * vectors[:, kept] / np.sqrt(values[kept]))
    errors = np.sqrt(np.sum(root**2, axis=0) * dispersion / objective.weight)
    if not kept.all():
        free = in_user_units(np.where(factors > 0, factors, 1)[:, None] * vectors[:, ~kept])
        sizes = np.abs(free).max(axis=0) * np.append(coordinates.scale, 1.0)
        errors[sizes > 1e-6] = np.nan
    if outputs == 1:
        return StandardErrors(errors[0, :-1], float(errors[0, -1]), freedom)
    return StandardErrors(errors[:, :-1], errors[:, -1], freedom)


def curvature(objective: Objective, found: Evaluation, mean_loss: float) -> Curvature:
    assert found.plan is not None
    assert found.matrices is not None
    coordinates, matrices = objective.coordinates, found.matrices
    outputs, head = coordinates.outputs, found.plan.head
    if found.plan.joint:
        side, own = len(head) + coordinates.intercept, np.arange(outputs)
        matrices = matrices.reshape(outputs, side, outputs, side)[own, :, own]
    diagonal = matrices.diagonal(axis1=1, axis2=2) if found.diagonal is None else found.diagonal
    if not coordinates.intercept:
        matrices, diagonal = (
            np.pad(matrices, ((0, 0), (0, 1), (0, 1))),
            np.pad(diagonal, ((0, 0), (0, 1))),
        )
    columns = head[:SHARED_COLUMNS]
    kept, features = np.append(np.arange(len(columns)), -1), np.append(columns, -1)
    scale = np.append(coordinates.scale, 1.0)
    penalty = np.append(np.full(coordinates.width, objective.goal.l2), 0.0)
    matrix = matrices[:, kept[:, None], kept] * np.outer(scale[features], scale[features])
    return Curvature(
        weight=objective.weight,
        mean_loss=mean_loss,
        centre=coordinates.centre,
        spread=coordinates.spread,
        diagonal=objective.weight * (diagonal * scale**2 + penalty),
        columns=columns,
        matrix=objective.weight * (matrix + np.diag(penalty[features])),
    )


def stack(curvatures: list[Curvature | None]) -> Curvature | None:
    """The curvature of several one-output fits to the same rows, as that of one model."""
    known = [each for each in curvatures if each is not None]
    if len(known) < len(curvatures):
        return None
    return replace(
        known[0],
        mean_loss=sum(each.mean_loss for each in known),
        diagonal=np.vstack([each.diagonal for each in known]),
        matrix=np.vstack([each.matrix for each in known]),
    )

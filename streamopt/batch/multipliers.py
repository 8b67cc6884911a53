"""The hinge's Lagrange multipliers: one number a row, kept on the workers.

They follow from the points at which a fit's stages ended, so a worker can always rebuild them.
"""

import uuid
from dataclasses import dataclass, field

import numpy as np

from streamopt.data.block import Block, Floats
from streamopt.model.hypotheses import Linear


@dataclass(frozen=True)
class Stage:
    """Where a stage ended, in the user's units, and how wide its smoothing was."""

    coef: Floats = field(compare=False)
    intercept: float
    width: float
    token: uuid.UUID = field(default_factory=uuid.uuid4)


# A stage's token, and the multipliers after it.
Known = tuple[uuid.UUID | None, Floats | float]


def shortfalls(block: Block, raw: Floats) -> Floats:
    """How far each row's margin is below 1."""
    assert block.target is not None
    return 1 - (2 * block.target - 1) * (raw if block.offset is None else raw + block.offset)


def replay(block: Block, hypothesis: Linear, stages: tuple[Stage, ...], known: Known) -> Known:
    """The multipliers after all the stages, going on from `known` if that is on the way."""
    tokens = [stage.token for stage in stages]
    done = tokens.index(known[0]) + 1 if known[0] in tokens else 0
    multipliers = known[1] if done else 0.0
    for stage in stages[done:]:
        raw = hypothesis.raw_predictions(block, stage.coef, stage.intercept)
        multipliers = np.clip(multipliers + shortfalls(block, raw) / stage.width, 0, 1)
    return tokens[-1], multipliers

"""What the loop asks of a solver."""

from abc import ABC, abstractmethod

from streamopt.optimize.problem import Floats, Point
from streamopt.optimize.run import Run, norm


class Method(ABC):
    """A solver's state during one run."""

    # Whether the predicted decrease rests on curvature known in every direction.
    trusted = False
    # Whether the value never rises.
    monotone = True

    def __init__(self, run: Run) -> None:
        self.run = run

    @abstractmethod
    def plan(self, point: Point) -> float:
        """Prepare the next step and predict the decrease left, or infinity if it is unknown."""

    @abstractmethod
    def advance(self, point: Point) -> Point:
        """Take the planned step, or raise NoDescent."""

    def forget(self) -> bool:
        """Drop what was learnt, after a failed step. False if that would change nothing."""
        return False


def blind_step(direction: Floats) -> float:
    """The step to try when nothing is known about scale: a distance of 1."""
    length = norm(direction)
    return 1 / length if length > 0 else 1.0

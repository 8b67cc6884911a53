"""How a batch fit went."""

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Progress:
    """One iteration of a fit. `passes` and `seconds` count from the start of the fit."""

    passes: float
    seconds: float
    objective: float
    gradient_norm: float


@dataclass(frozen=True)
class Report:
    """`reason` names why the solver stopped, and `message` says it in a sentence."""

    converged: bool
    reason: str
    message: str
    solver: str
    objective: float
    passes: float
    seconds: float
    rows: int
    l1: float
    l2: float
    rows_left_out: int = 0
    stopped_on_request: bool = False  # at a budget or a callback that the user set
    rank: int | None = None  # of the columns, the intercept's included, where known
    condition: float | None = None  # of the Hessian in standardised columns, where known
    notes: tuple[str, ...] = ()
    path: tuple[tuple[float, float], ...] = ()  # each strength tried, and its held-out loss
    history: tuple[Progress, ...] = field(default=(), repr=False)

    def plot(self) -> "Figure":
        """The objective and the gradient's norm by pass, as a matplotlib figure."""
        from streamopt.model.display import plot_report

        return plot_report(self)

    def to_state(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def from_state(state: dict[str, Any]) -> "Report":
        history = tuple(Progress(**entry) for entry in state["history"])
        path = tuple((strength, loss) for strength, loss in state["path"])
        parts: dict[str, Any] = {"history": history, "path": path, "notes": tuple(state["notes"])}
        return Report(**state | parts)

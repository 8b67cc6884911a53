"""Minimise a function. Nothing here knows about data or Dask."""

from streamopt.optimize.loop import solve
from streamopt.optimize.problem import Constraint, Problem, as_bounds
from streamopt.optimize.result import Iterate, Reason, Result
from streamopt.optimize.settings import (
    BFGS,
    LBFGS,
    SOLVERS,
    BoldDriver,
    ConjugateGradient,
    GradientDescent,
    Momentum,
    NelderMead,
    Newton,
    NewtonCG,
    Solver,
    check_problem,
    check_supported,
    get_solver,
)
from streamopt.optimize.stopping import Stopping, get_stopping

__all__ = [
    "BFGS",
    "LBFGS",
    "SOLVERS",
    "BoldDriver",
    "ConjugateGradient",
    "Constraint",
    "GradientDescent",
    "Iterate",
    "Momentum",
    "NelderMead",
    "Newton",
    "NewtonCG",
    "Problem",
    "Reason",
    "Result",
    "Solver",
    "Stopping",
    "as_bounds",
    "check_problem",
    "check_supported",
    "get_solver",
    "get_stopping",
    "solve",
]

"""Standard errors, and the confidence intervals that follow from them."""

from dataclasses import dataclass

from streamopt.data.block import Floats
from streamopt.errors import SettingsError


@dataclass(frozen=True)
class StandardErrors:
    """Shaped like the model's `coef` and `intercept`. NaN marks what the data cannot determine.

    `degrees_of_freedom` is set when the noise level was estimated too, as in least squares.
    """

    coef: Floats
    intercept: Floats | float
    degrees_of_freedom: float | None = None

    def multiplier(self, level: float) -> float:
        """How many standard errors a two-sided interval of this level reaches to each side."""
        from scipy import special

        if not 0 < level < 1:
            raise SettingsError(f"a confidence level lies between 0 and 1, not {level!r}")
        if self.degrees_of_freedom is None:
            return float(special.ndtri((1 + level) / 2))
        return float(special.stdtrit(self.degrees_of_freedom, (1 + level) / 2))

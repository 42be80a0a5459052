"""How far to trust a graph: intervals and tests for its edges, and tests of the whole."""

from jaxggm.inference._bootstrap import bootstrap
from jaxggm.inference._compare import Comparison, compare
from jaxggm.inference._desparsify import EdgeTests, adjust_p_values, desparsify
from jaxggm.inference._deviance import DevianceTest, deviance_test
from jaxggm.inference._intervals import Bootstrap
from jaxggm.inference._stability import Stability, stability
from jaxggm.inference._stepwise import Move, Stepwise, stepwise

__all__ = [
    "Bootstrap",
    "Comparison",
    "DevianceTest",
    "EdgeTests",
    "Move",
    "Stability",
    "Stepwise",
    "adjust_p_values",
    "bootstrap",
    "compare",
    "desparsify",
    "deviance_test",
    "stability",
    "stepwise",
]

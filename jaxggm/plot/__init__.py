"""Pictures of fitted models. Each takes `ax=` and returns the matplotlib `Axes` that it drew on."""

from jaxggm.plot._charts import criterion, matrix, path
from jaxggm.plot._layout import layout
from jaxggm.plot._networks import differences, network
from jaxggm.plot._uncertainty import centrality, intervals, stability

__all__ = [
    "centrality",
    "criterion",
    "differences",
    "intervals",
    "layout",
    "matrix",
    "network",
    "path",
    "stability",
]

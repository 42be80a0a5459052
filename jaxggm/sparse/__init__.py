"""The graphical lasso of very wide tables, from data to a sparse precision with no (p, p) matrix.

>>> X = np.random.default_rng(0).standard_normal((200, 1000))
>>> X[:, 7] += X[:, 3]
>>> fit = glasso(X, 0.5)
>>> fit.num_edges, bool(fit.precision[3, 7] < 0)
(1, True)
"""

from jaxggm.sparse._fits import glasso, glasso_path
from jaxggm.sparse._results import SparseFit, SparsePath, SparseSelection
from jaxggm.sparse._select import select

__all__ = ["SparseFit", "SparsePath", "SparseSelection", "glasso", "glasso_path", "select"]

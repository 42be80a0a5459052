"""Real tables where they are at hand, and seeded simulations. Everything is float64 NumPy."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

QUICK_SIZE = 12
# For each real table: its file, rows and numeric columns (any label column follows them).
TABLES = {
    "stocks": ("stocks.csv.gz", 1257, 452),
    "breastcancer": ("breastcancer.csv.gz", 250, 1000),
    "colon": ("colon.csv.gz", 62, 2000),
    "jgl_example": ("jgl_example.csv.gz", 200, 200),
    "bfi": ("bfi.csv", 2800, 25),
}


@dataclass(frozen=True)
class Inputs:
    """Where the real data is, and whether to shrink every case."""

    folder: Path
    quick: bool = False

    def size(self, full: int, small: int = QUICK_SIZE) -> int:
        """A dimension or a count: `full`, or at most `small` in a quick run."""
        return min(full, small) if self.quick else full

    def has(self, name: str) -> bool:
        """Whether one of `TABLES` is at hand."""
        return (self.folder / TABLES[name][0]).exists()

    def label(self, name: str) -> str:
        """The name of a table, marked if a simulation stands in for it."""
        return name if self.has(name) else f"generated stand-in for {name}"

    def table(self, name: str, p: int | None = None, start: int = 0) -> np.ndarray:
        """`p` columns of one of `TABLES`, with NaN for gaps. The colon values are logged."""
        file, rows, columns = TABLES[name]
        chosen = range(start, start + self.size(p or columns))
        if not self.has(name):
            return factor_data(rows, columns)[:, chosen]
        X = np.genfromtxt(self.folder / file, delimiter=",", skip_header=1, usecols=chosen)
        return np.log(X) if name == "colon" else X

    def classes(self, name: str, p: int) -> list[np.ndarray]:
        """The rows of each class of a labelled table; a stand-in is cut in two."""
        X, (file, _, column) = self.table(name, p), TABLES[name]
        if not self.has(name):
            return np.array_split(X, 2)
        labels = np.loadtxt(self.folder / file, str, delimiter=",", skiprows=1, usecols=column)
        return [X[labels == label] for label in np.unique(labels)]


def correlation(X: np.ndarray) -> np.ndarray:
    """The correlation matrix of each (n, p) table along the leading axes."""
    Z = (X - X.mean(-2, keepdims=True)) / X.std(-2, keepdims=True)
    return Z.mT @ Z / X.shape[-2]


def factor_data(n: int, p: int) -> np.ndarray:
    """Rows with one dominant factor and several weak ones, as real tables tend to have."""
    rng = np.random.default_rng(0)
    loadings = rng.normal(size=(10, p)) * (rng.random((10, p)) < 0.15)
    loadings[0] = rng.uniform(0.3, 1, p)
    return rng.normal(size=(n, 10)) @ loadings + rng.normal(size=(n, p))


def chain_data(*shape: int) -> np.ndarray:
    """An array whose last axis has covariance `0.6^|i-j|`."""
    X = np.random.default_rng(0).normal(size=shape)
    for j in range(1, shape[-1]):
        X[..., j] = 0.6 * X[..., j - 1] + 0.8 * X[..., j]
    return X


def graph_data(kind: str, n: int, p: int, degree: int = 4) -> np.ndarray:
    """Rows from a "random", "band", "hub" or "scale-free" graph.

    Weights are 0.2 to 0.6 with random sign, and the smallest eigenvalue of the precision is 0.1.
    `degree` is the mean number of neighbours in the first two; the others are forests.
    """
    rng = np.random.default_rng(0)
    i, j = np.ogrid[:p, :p]
    if kind == "random":
        edges = rng.random((p, p)) < degree / p
    elif kind == "band":
        edges = j - i <= degree // 2
    elif kind == "hub":
        edges = i == j - j % 20
    else:
        edges, ends = np.zeros((p, p), bool), [0]
        for node in range(1, p):  # a uniform draw from the ends of edges favours high degrees
            parent = ends[rng.integers(len(ends))]
            edges[parent, node] = True
            ends += [parent, node]
    T = np.triu(edges, 1) * rng.uniform(0.2, 0.6, (p, p)) * rng.choice([-1, 1], (p, p))
    T = T + T.T
    T += (0.1 - np.linalg.eigvalsh(T)[0]) * np.eye(p)
    return rng.normal(size=(n, p)) @ np.linalg.cholesky(np.linalg.inv(T)).T

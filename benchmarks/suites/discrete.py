"""Nodewise paths, the Ising lattice and the restricted Boltzmann machine."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax

import jaxggm as gg
from benchmarks import peers
from benchmarks.inputs import Inputs, factor_data
from benchmarks.measure import ACCURACY, Cases, Rival, Row, best, loosest, relative_error, timed
from jaxggm import boltzmann, ising

SENATE = "senate109.csv"
REFERENCE_TOL = 1e-9
PROBES = 25  # glmnet's tolerance is found on this many regressions, and then timed on all
BETA = 0.5  # ordered, so that the two chains can be compared by their magnetisation
HIDDEN = 20  # few enough for an exact likelihood
RATE, BATCH = 0.05, 10  # scikit-learn's batch, at a rate where its likelihood still rises
GLMNET = """
family <- if (binary) "binomial" else "gaussian"
run <- function() lapply(nodes, function(j) {
  fit <- glmnet::glmnet(X, X[, j], family, exclude = j, lambda = lams, standardize = FALSE,
                        thresh = tol, maxit = 1e7)
  as.matrix(fit$beta)
})
invisible(loadNamespace("glmnet"))
"""


def genes(inputs: Inputs) -> np.ndarray:
    X = inputs.table("breastcancer")
    return (X - X.mean(0)) / X.std(0)


def votes(inputs: Inputs) -> np.ndarray:
    """Roll calls, with an absence as a nay, because glmnet takes no gaps."""
    if (inputs.folder / SENATE).exists():
        X = np.genfromtxt(inputs.folder / SENATE, delimiter=",", skip_header=1)
    else:
        X = factor_data(645, 101)
    return (X[:, : inputs.size(101)] > 0).astype(float)


def glmnet(X: np.ndarray, lams: np.ndarray, kind: str, exact: np.ndarray, name: str) -> Rival:
    p = X.shape[1]

    def solve(nodes: np.ndarray, tol: float) -> tuple[float, float]:
        seconds, flat = peers.run_r(
            GLMNET, X=X, lams=lams, nodes=nodes + 1, tol=tol, binary=kind == "binary"
        )
        coef = flat.reshape(len(nodes), len(lams), p).swapaxes(0, 1)
        return seconds, relative_error(coef, exact[:, nodes], axes=3)

    probes = np.arange(0, p, max(p // PROBES, 1))
    tol = loosest(name, partial(solve, probes), float, start=1e-10).tol
    found = Rival(name, *solve(np.arange(p), tol), tol)
    if found.error > ACCURACY:  # the probes were a little easier than the rest
        tol /= 10**0.5
        found = Rival(name, *solve(np.arange(p), tol), tol)
    return found


def pyhuge(X: np.ndarray, lams: np.ndarray, exact: np.ndarray, name: str) -> Rival:
    from pyhuge import huge

    seconds, fit = best(lambda: huge(X, lams, method="mb", sym="or", verbose=False))
    graphs = np.stack([graph.toarray() != 0 for graph in fit.path])
    wrong = (graphs != ((exact != 0) | (exact.mT != 0))).sum() // 2
    return Rival(name, seconds, note=f"no tolerance, graphs only: {wrong} edges wrong")


def race_path(data: Callable[[], np.ndarray], kind: str, points: int, ratio: float) -> Row:
    """All regressions along a log-spaced path down from the empty graph."""
    X = data()
    lams = np.abs(np.triu(np.cov(X.T, bias=True), 1)).max() * np.geomspace(1, ratio, points)
    row, path = timed(partial(gg.neighborhood, X.astype(np.float32), lams, kinds=kind))
    with jax.enable_x64(True):
        exact = np.asarray(gg.neighborhood(X, lams, kinds=kind, tol=REFERENCE_TOL).coef)
    rivals = peers.rival("glmnet", "glmnet", partial(glmnet, X, lams, kind, exact))
    if kind == "continuous":
        rivals += peers.rival("pyhuge", "pyhuge", partial(pyhuge, X, lams, exact))
    return row._replace(error=relative_error(path.coef, exact, axes=3), rivals=rivals)


def numpy_masked(side: int, sweeps: int) -> np.ndarray:
    """The usual vectorised checkerboard: sum all neighbours, then redraw one colour by a mask."""
    rng, spins = np.random.default_rng(0), np.ones((side, side), np.float32)
    black = np.indices(spins.shape).sum(0) % 2 == 0
    for colour in [black, ~black] * sweeps:
        pull = sum(np.roll(spins, shift, axis) for shift in (1, -1) for axis in (0, 1))
        up = rng.random(spins.shape, np.float32) < 1 / (1 + np.exp(-2 * BETA * pull))
        spins = np.where(colour, 2 * up.astype(np.float32) - 1, spins)
    return spins


def numpy_tuned(side: int, sweeps: int) -> np.ndarray:
    """NumPy with our own layout: int8 sublattices, float32 noise, a table of chances."""
    rng = np.random.default_rng(0)
    chance = (1 / (1 + np.exp(-2 * BETA * np.arange(-4, 5, 2)))).astype(np.float32)
    a, b, c, d = np.ones((4, side // 2, side // 2), np.int8)

    def redraw(up: np.ndarray) -> np.ndarray:
        return (rng.random(up.shape, np.float32) < chance.take(up)).view(np.int8)

    for _ in range(sweeps):
        a = redraw(b + np.roll(b, 1, 1) + c + np.roll(c, 1, 0))
        d = redraw(c + np.roll(c, -1, 1) + b + np.roll(b, -1, 0))
        b = redraw(a + np.roll(a, -1, 1) + d + np.roll(d, 1, 0))
        c = redraw(d + np.roll(d, 1, 1) + a + np.roll(a, -1, 0))
    return 2 * np.stack([a, b, c, d]) - 1


def race_lattice(side: int, sweeps: int) -> Row:
    key = jax.random.key(0)
    row, spins = timed(partial(ising.sample_grid, key, (side, side), BETA, sweeps=sweeps))
    rivals = []
    for name, sampler in [("NumPy, masked", numpy_masked), ("NumPy, tuned", numpy_tuned)]:
        seconds, theirs = best(partial(sampler, side, sweeps))
        rivals.append(Rival(name, seconds, note=f"magnetisation {abs(theirs.mean()):.3f}"))
    onsager = (1 - np.sinh(2 * BETA) ** -4) ** (1 / 8)
    return row._replace(
        rivals=tuple(rivals),
        note=f"magnetisation {abs(spins.mean()):.3f}, Onsager {onsager:.3f}",
    )


def race_rbm(hidden: int, epochs: int) -> Row:
    """scikit-learn's algorithm on both sides: persistent CD-1, by plain gradient steps."""
    from sklearn.datasets import load_digits
    from sklearn.neural_network import BernoulliRBM

    X = (load_digits().data > 7).astype(np.float32)
    options = {"epochs": epochs, "batch_size": BATCH, "optimizer": optax.sgd(RATE)}
    fit = partial(boltzmann.fit_rbm, jax.random.key(0), X, hidden, persistent=True, **options)
    row, trained = timed(fit)
    peer = BernoulliRBM(hidden, learning_rate=RATE, batch_size=BATCH, n_iter=epochs, random_state=0)
    seconds, _ = best(lambda: peer.fit(X).components_)
    theirs = peer.components_.T, peer.intercept_visible_, peer.intercept_hidden_

    def score(model: boltzmann.RBM) -> str:
        return f"exact log-likelihood {boltzmann.log_probability(model, X).mean():.2f}"

    rival = Rival("scikit-learn", seconds, note=score(boltzmann.RBM(*map(jnp.asarray, theirs))))
    return row._replace(rivals=(rival,), note=score(trained.model))


def cases(inputs: Inputs) -> Cases:
    name = f"Gaussian nodewise path: {inputs.label('breastcancer')}, p = {inputs.size(1000)}"
    yield f"{name}, 10 points", partial(race_path, partial(genes, inputs), "continuous", 10, 0.1)
    senate = "Senate votes" if (inputs.folder / SENATE).exists() else "generated votes"
    name = f"logistic nodewise path: {senate}, p = {inputs.size(101)}"
    yield f"{name}, 30 points", partial(race_path, partial(votes, inputs), "binary", 30, 0.01)
    side, sweeps = inputs.size(512), inputs.size(400)
    yield f"lattice, {side} x {side}, {sweeps} sweeps", partial(race_lattice, side, sweeps)
    if peers.installed("sklearn"):
        hidden, epochs = inputs.size(HIDDEN, 4), inputs.size(50, 2)
        yield f"RBM on digits, {hidden} hidden, {epochs} epochs", partial(race_rbm, hidden, epochs)

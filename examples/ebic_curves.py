"""Foygel and Drton (2010): EBIC keeps false discoveries down as p grows with n, and BIC does not.

As in their study, the truth is a chain with partial correlations of 0.3, p grows as a power of n,
and each graph on the lasso's path is refitted without the penalty and scored.
"""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from jax.tree_util import Partial

import jaxggm as gg

SIZES = [100, 200, 400, 800]
POWER = 0.9  # p is 10 at n = 100, and grows as this power of n
GAMMAS = np.array([0.0, 0.5, 1.0])
REPLICATES = 100
POINTS = 30


def replicate(truth, rows, key):
    """The positive selection rate and the false discovery rate, for each gamma."""
    n = len(rows)
    S = gg.correlation(gg.simulate.sample(key, truth, n))
    lams = gg.lambda_grid(S, POINTS, min_ratio=0.15)
    refits = jax.vmap(gg.known_graph, (None, 0))(S, gg.glasso_path(S, lams).adjacency)
    scores = jax.vmap(lambda gamma: gg.information_criterion(refits, S, n, gamma=gamma))(GAMMAS)
    chosen = refits[jnp.nanargmin(scores, 1)]
    return gg.simulate.edge_recall(chosen, truth), gg.simulate.false_discovery_rate(chosen, truth)


rates = []
for n in SIZES:
    p = round(10 * (n / 100) ** POWER)
    truth = gg.simulate.precision(jax.random.key(0), p, "chain", strength=0.3)
    keys = jax.random.split(jax.random.key(n), REPLICATES)
    found, false = np.mean(gg.batch_map(Partial(replicate, truth, np.arange(n)), keys), 1)
    print(f"n = {n}, p = {p}: found {found.round(2)}, false {false.round(3)}")
    rates.append((found, false))

figure, axes = plt.subplots(1, 2, figsize=(8, 3.2), layout="constrained")
titles = "Positive selection rate", "False discovery rate"
for ax, values, title in zip(axes, np.swapaxes(rates, 0, 1), titles, strict=True):
    ax.semilogx(SIZES, values, "o-", label=[f"gamma = {gamma:g}" for gamma in GAMMAS])
    ax.set_xticks(SIZES, map(str, SIZES))
    ax.minorticks_off()
    ax.set(xlabel="Rows", title=title)
    ax.set_ylim(bottom=0)
axes[0].legend(frameon=False)
figure.savefig("ebic_curves.png", dpi=150)

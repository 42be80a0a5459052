"""A penalty `exp(b0 + b1 A)` from an outside network A, after Jewson and others.

They search a grid of 2,500 fits for b0 and b1. The gradient gets there in a few dozen.
"""

import jax
import matplotlib.pyplot as plt
import numpy as np
import optax

import jaxggm as gg

P, ROWS = 40, 100
GRID = 50

keys = jax.random.split(jax.random.key(0), 3)
truth = gg.simulate.precision(keys[0], P, "random", degree=3, negative=0.3)
X = gg.simulate.sample(keys[1], truth, 2 * ROWS)
split = gg.learn.holdout(X[:ROWS], X[ROWS:])

# The outside network knows most true edges, and has more false ones.
chance = np.where(truth != 0, 0.8, 0.2)
A = np.triu(jax.random.uniform(keys[2], (P, P)) < chance, 1)
A = 1.0 * (A | A.T)


def log_penalty(b):
    return b[0] + b[1] * A


def loss(b):
    fit = gg.glasso(split.train[0], gg.learn.positive(log_penalty(b)))
    return gg.learn.held_out_loss(fit, split.held_out[0])


b0, b1 = np.meshgrid(np.linspace(-3, 0, GRID), np.linspace(-4, 1, GRID))
grid = gg.batch_map(loss, np.stack([b0, b1], -1).reshape(-1, 2)).reshape(b0.shape)

# Two parameters cannot overfit, and the aim is the grid's own loss, so nothing is set aside.
learned = gg.learn.minimize(
    split, [-2.0, 0.0], log_penalty=log_penalty, optimizer=optax.lbfgs(), validate=False
)
print(f"Grid: loss {grid.min():.4f} after {grid.size:,} fits")
print(f"Gradient: loss {learned.loss:.4f} after {learned.num_fits} fits, at b = {learned.params}")

figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
levels = grid.min() + np.geomspace(0.02, 4, 12)
figure.colorbar(left.contour(b0, b1, grid, levels), label="Held-out loss", format="%.2f")
left.plot(*learned.params, "*", color="C3", markersize=12, label="learned")
left.set(xlabel="b0", ylabel="b1")
left.legend(frameon=False)
right.plot(learned.history.loss, "o-", label="L-BFGS")
right.axhline(grid.min(), color="0.6", linestyle="--", label=f"best of {grid.size:,} fits")
right.set(xlabel="Step", ylabel="Held-out loss")
right.legend(frameon=False)
figure.savefig("outside_network.png", dpi=150)

"""Tune one lam by the gradient of the held-out loss, and compare with a fine grid."""

import matplotlib.pyplot as plt
import numpy as np
import optax

import jaxggm as gg

p = 30
chain = 0.6 ** np.abs(np.subtract.outer(range(p), range(p)))
X = np.random.default_rng(0).multivariate_normal(np.zeros(p), chain, 400, method="cholesky")
splits = gg.learn.holdout(X[:80], X[80:])

learned = gg.learn.minimize(splits, 0.4, optimizer=optax.lbfgs(), tol=1e-3)

lams = gg.lambda_grid(splits.train[0], 300, min_ratio=0.03)
losses = -gg.log_likelihood(gg.glasso_path(splits.train[0], lams).precision, splits.held_out[0], 1)
by_grid = f"grid: lam = {lams[losses.argmin()]:.4f} in {len(lams)} fits"
by_gradient = f"gradient: lam = {learned.penalty:.4f} in {learned.num_fits} fits"
print(by_grid, by_gradient, sep="\n")

figure, ax = plt.subplots(figsize=(6, 4), layout="constrained")
ax.semilogx(lams, losses, color="0.6", label=by_grid)
ax.plot(learned.history.strength, learned.history.loss, "o--", linewidth=1, label=by_gradient)
ax.set(xlabel="lam", ylabel="Held-out loss per row")
ax.set_xticks([0.02, 0.05, 0.1, 0.2, 0.5], ["0.02", "0.05", "0.1", "0.2", "0.5"])
ax.minorticks_off()
ax.legend(frameon=False)
figure.savefig("tune_lambda.png", dpi=150)

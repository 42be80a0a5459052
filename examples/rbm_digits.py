"""A restricted Boltzmann machine learns scikit-learn's 8 x 8 digits, and draws new ones."""

import jax
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

from jaxggm import boltzmann

EPOCHS = 300
SWEEPS = 2000

X = load_digits().data > 7
train, test = X[:1500], X[1500:]
fit_key, sample_key = jax.random.split(jax.random.key(0))
model = boltzmann.fit_rbm(fit_key, train, 20, k=10, epochs=EPOCHS).model
print(f"Exact held-out log-likelihood: {boltzmann.log_probability(model, test).mean():.2f}")

samples = boltzmann.sample(sample_key, model, 20, sweeps=SWEEPS)
panels = {"data": train[:20], "hidden units' weights": model.weights.T, "samples": samples}
figure, axes = plt.subplots(1, 3, figsize=(12, 3.8), layout="constrained")
for ax, (title, images) in zip(axes, panels.items(), strict=True):
    tiles = np.pad(np.asarray(images, float).reshape(4, 5, 8, 8), [(0, 0), (0, 0), (1, 1), (1, 1)])
    limit = np.abs(tiles).max()
    ax.imshow(tiles.transpose(0, 2, 1, 3).reshape(40, 50), cmap="RdBu", vmin=-limit, vmax=limit)
    ax.set(title=title, xticks=[], yticks=[])
figure.savefig("rbm_digits.png", dpi=110)

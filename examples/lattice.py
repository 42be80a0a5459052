"""The square Ising lattice below, at and above its critical point, beside Onsager's curve."""

import jax
import matplotlib.pyplot as plt
import numpy as np

from jaxggm import ising

PICTURE = 128, 20_000  # the side of a lattice, and the number of sweeps
CURVE = 256, 4000


def lattices(betas, side, sweeps):
    keys = jax.random.split(jax.random.key(0), len(betas))
    return jax.vmap(lambda k, b: ising.sample_grid(k, (side, side), b, sweeps=sweeps))(keys, betas)


figure, axes = plt.subplots(1, 4, figsize=(14, 3.8), layout="constrained")
betas = ising.CRITICAL_BETA * np.array([0.85, 1.0, 1.1])
titles = ["below the critical beta", "critical", "above it"]
for ax, spins, beta, title in zip(axes, lattices(betas, *PICTURE), betas, titles, strict=False):
    ax.imshow(spins, cmap="gray", vmin=-1, vmax=1)
    ax.set(title=f"beta = {beta:.3f}: {title}", xticks=[], yticks=[])

betas, fine = np.linspace(0.3, 0.6, 13), np.linspace(0.3, 0.6, 600)
axes[3].plot(fine, np.maximum(1 - np.sinh(2 * fine) ** -4, 0) ** (1 / 8), label="Onsager")
axes[3].plot(betas, abs(lattices(betas, *CURVE).mean((1, 2))), "o", label="sampled")
axes[3].set(xlabel="beta", ylabel="magnetisation")
axes[3].legend()
figure.savefig("lattice.png", dpi=110)

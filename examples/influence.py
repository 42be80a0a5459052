"""The influence of every observation on one edge, from one gradient in the row weights."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_wine

import jaxggm as gg

table = load_wine(as_frame=True).data
first, second = "flavanoids", "proanthocyanins"
i, j = table.columns.get_indexer([first, second])


def edge(weights):
    return gg.glasso(gg.correlation(table, weights=weights), 0.1).partial_correlation[i, j]


value, gradient = jax.jit(jax.value_and_grad(edge))(jnp.ones(len(table)))
predicted = -gradient  # dropping a row lowers its weight by one
refitted = gg.batch_map(edge, 1 - np.eye(len(table))) - value
row = np.abs(predicted).argmax()
print(f"Partial correlation {value:.3f}; without row {row}, about {value + predicted[row]:.3f}")

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
limit = np.abs(predicted[row])
style = {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit, "edgecolors": "0.5", "linewidths": 0.5}
dots = left.scatter(table[first], table[second], c=gradient, **style)
figure.colorbar(dots, label="Influence on the partial correlation")
left.set(xlabel=first, ylabel=second)
right.axline((0, 0), slope=1, color="0.8", zorder=0)
right.plot(refitted, predicted, ".")
right.locator_params(nbins=5)
right.set(xlabel=f"Change without the row, by {len(table)} refits", ylabel="By one gradient")
figure.savefig("influence.png", dpi=150)

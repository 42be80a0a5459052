"""Danaher, Wang and Witten (2014): joint fits find more true edges for as many false ones.

As in their study, three classes share ten scale-free subnetworks, of which the second class lacks
one and the third lacks two. This one has 100 variables, where theirs has 500.
"""

import jax
import matplotlib.pyplot as plt
import numpy as np
from scipy.linalg import block_diag

import jaxggm as gg

P = 100
ROWS = 100
REPLICATES = 5
LAM1S = np.geomspace(0.5, 0.05, 15)
METHODS = {"separate": ("fused", 0.0), "fused": ("fused", 0.04), "group": ("group", 0.1)}


def truth_of(key):
    options = {"kind": "scale_free", "strength": (0.1, 0.3), "negative": 0.5}
    blocks = [gg.simulate.precision(k, P // 10, **options) for k in jax.random.split(key, 10)]
    return np.stack([block_diag(*[np.eye(P // 10)] * lost, *blocks[lost:]) for lost in range(3)])


curves = {name: [] for name in METHODS}
for model_key, data_key in jax.random.split(jax.random.key(0), (REPLICATES, 2)):
    truth = truth_of(model_key)
    S = np.stack([gg.correlation(X) for X in gg.simulate.sample(data_key, truth, ROWS)])
    for name, (penalty, lam2) in METHODS.items():
        path = gg.joint_path(S, LAM1S - 0.045 * (penalty == "group"), [lam2], penalty=penalty)[:, 0]
        edges = np.mean(gg.simulate.roc_curve(path, truth), -1)  # over the classes
        found, real = (gg.simulate.differences(x, tol=0.01) for x in (path, truth))
        curves[name].append([edges, gg.simulate.roc_curve(found, real)])

figure, axes = plt.subplots(1, 2, figsize=(8, 3.6), sharey=True, layout="constrained")
for name, runs in curves.items():
    means = np.mean(runs, 0)
    print(f"{name}: {np.interp(0.02, *means[0]):.0%} of the edges at 2% false positives")
    for ax, (false, true) in zip(axes, means, strict=True):
        ax.plot(false, true, ".-", label=name)
for ax, title in zip(axes, ("Edges", "Differing edges"), strict=True):
    ax.set(title=title, xlabel="False-positive rate", xlim=(0, 0.2), ylim=(0, 1))
    ax.locator_params(nbins=5)
axes[0].set_ylabel("True-positive rate")
axes[0].legend(frameon=False, loc="lower right")
figure.savefig("joint_roc.png", dpi=150)

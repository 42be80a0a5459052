"""A simulation study: how well do EBIC, cross-validation and SCAD recover a graph?"""

from functools import partial

import jax
import matplotlib.pyplot as plt
import numpy as np

import jaxggm as gg

P = 16
REPLICATES = 64
SIZES = [60, 200, 600]
KINDS = ["chain", "hub", "random"]
LAMS = np.geomspace(0.6, 0.03, 15)
METHODS = ["EBIC, pruned", "EBIC", "cross-validation", "SCAD"]


def replicate(n, task):
    key, truth = task
    X = gg.simulate.sample(key, truth, n)
    fits = [
        gg.select(X, lams=LAMS).fit,
        gg.select(X, lams=LAMS, prune=False).fit,
        gg.select(X, lams=LAMS, criterion="cv").fit,
        gg.learn.scad_glasso(gg.correlation(X), 1.2 * np.sqrt(np.log(P) / n)),
    ]
    return [gg.simulate.f1(fit, truth) for fit in fits]


graph_keys, data_keys = jax.random.split(jax.random.key(0), (2, REPLICATES))
figure, axes = plt.subplots(1, len(KINDS), figsize=(10, 3.2), sharey=True, layout="constrained")
studies = {n: partial(replicate, n) for n in SIZES}  # one compile for each size
for ax, kind in zip(axes, KINDS, strict=True):
    truths = jax.vmap(lambda key, kind=kind: gg.simulate.precision(key, P, kind))(graph_keys)
    scores = [gg.batch_map(studies[n], (data_keys, truths), progress=True) for n in SIZES]
    means = np.nanmean(scores, axis=-1)
    print(
        f"Mean F1 on {kind} graphs at n = {SIZES}:",
        dict(zip(METHODS, means.T.round(2), strict=True)),
    )
    ax.semilogx(SIZES, means, "o-", label=METHODS)
    ax.set_xticks(SIZES, map(str, SIZES))
    ax.minorticks_off()
    ax.set(title=kind, xlabel="rows")
axes[0].set_ylabel("mean F1 of the edges")
axes[0].legend(frameon=False)
figure.savefig("study.png", dpi=150)

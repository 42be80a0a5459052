"""Estimate the graphs of benign and malignant tumours together, and show where they differ."""

from sklearn.datasets import load_breast_cancer

import jaxggm as gg

cancer = load_breast_cancer(as_frame=True)
table = cancer.data.filter(like="mean").rename(columns=lambda name: name.removeprefix("mean "))
# One scale for both classes, so that fusing an entry compares like with like.
diagnosis = cancer.target_names[cancer.target]
table = table / (table - table.groupby(diagnosis).transform("mean")).std()

S, n, classes, names = gg.class_covariances(table, diagnosis)
fit = gg.joint_glasso(S, 0.2, 0.03, penalty="fused", class_weights=n / n.mean())
labels = {"names": names, "classes": classes}

print(fit)
print("\nShared:\n", gg.graphs.shared_edges(fit, **labels).head().round(2).to_string())
print("\nDiffering:\n", gg.graphs.differing_edges(fit, **labels).head().round(2).to_string())

ax = gg.plot.differences(fit, **labels)
ax.set_title("Cell nuclei in breast tumours")
ax.figure.savefig("two_classes.png", dpi=150)

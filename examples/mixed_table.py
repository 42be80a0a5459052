"""A graph on a mixed table: measurements of 178 wines, a flag, and the cultivar as a category."""

import matplotlib.pyplot as plt
from sklearn.datasets import load_wine

import jaxggm as gg

wine = load_wine(as_frame=True)
table = wine.data.rename(columns={"od280/od315_of_diluted_wines": "od280/od315"})
table["cultivar"] = wine.target.astype("category")
table["strong"] = table.pop("alcohol") > 13

fit = gg.neighborhood(table)  # the dtypes give the kinds
print(fit)
print(gg.edges(fit).head().to_string(na_rep="none"))

figure, ax = plt.subplots(figsize=(8, 7), layout="constrained")
gg.plot.network(fit, groups=fit.kinds, ax=ax)
ax.set_title("Wine: a mixed graphical model (the cultivar's edges have no sign)")
figure.savefig("mixed_table.png", dpi=120)

"""Learn a penalty from features of each pair of variables, by cross-validation.

By default the data is scikit-learn's breast-cancer table: ten quantities, each summarised by its
mean, its error and its worst value. To use your own:

    python edge_features.py TABLE.csv FEATURES.csv

FEATURES.csv has a row for each column of the table, with its name first. A text column gives the
feature "same group", and a numeric one the feature "distance".
"""

import sys

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer

import jaxggm as gg

STEPS = 30

if len(sys.argv) == 3:
    about = pd.read_csv(sys.argv[2], index_col=0)
    table = pd.read_csv(sys.argv[1])[about.index]
else:
    table = load_breast_cancer(as_frame=True).data.sample(100, random_state=0) ** 0.5
    quantity = [name.removeprefix("mean ") for name in table.columns[:10]]
    about = pd.DataFrame({"quantity": quantity * 3, "summary": np.repeat(["m", "e", "w"], 10)})

features = {}
for name, column in about.items():
    values = column.to_numpy()
    if pd.api.types.is_numeric_dtype(column):
        features[f"distance in {name}"] = np.abs(values[:, None] - values) / values.std()
    else:
        features[f"same {name}"] = values[:, None] == values


def log_penalty(params):
    return params["base"] + sum(params[name] * pairs for name, pairs in features.items())


splits = gg.learn.folds(table, 4)
single = gg.learn.minimize(splits, 0.03)
start = {"base": jnp.log(single.penalty)} | dict.fromkeys(features, 0.0)
learned = gg.learn.minimize(splits, start, log_penalty=log_penalty, steps=STEPS, progress=True)
print(f"One lam, {single.penalty:.4f}: loss {single.loss:.3f}. With features: {learned.loss:.3f}")
for name in features:
    print(f"  {name} multiplies lam by {np.exp(learned.params[name]):.2f}")

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
left.plot(learned.history.loss, label="with features")
left.axhline(single.loss, color="0.6", linestyle="--", label="best single lam")
left.set(xlabel="Step", ylabel="Cross-validated loss per row")
left.legend(frameon=False)
off_diagonal = np.where(np.eye(len(about)), np.nan, learned.penalty)
figure.colorbar(right.imshow(off_diagonal, norm="log"), label="lam")
right.set(title="Learned penalty", xlabel="Variable", ylabel="Variable")
figure.savefig("edge_features.png", dpi=150)

"""An Ising network from a binary table: `python binary_table.py [table.csv]`.

The default table says which pixels of scikit-learn's handwritten digits are inked. The fit is
never told where the pixels are, yet its strong couplings join neighbours.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.datasets import load_digits

import jaxggm as gg

if len(sys.argv) > 1:
    table, positions = pd.read_csv(sys.argv[1]), None
else:
    inked = load_digits().data > 7
    pixels = np.flatnonzero(inked.mean(0) > 0.02)  # the margins are always blank
    rows, columns = np.divmod(pixels, 8)
    table = pd.DataFrame(inked[:, pixels], columns=[f"{r},{c}" for r, c in np.c_[rows, columns]])
    positions = (np.c_[columns, 7 - rows] - 3.5) / 4

model = gg.ising.fit(table, missing="pairwise")
print(model)
print(gg.edges(model).head())

figure, ax = plt.subplots(figsize=(7, 7), layout="constrained")
gg.plot.network(model, pos=positions, ax=ax)
ax.set_title("Ising couplings")
figure.savefig("binary_table.png", dpi=120)

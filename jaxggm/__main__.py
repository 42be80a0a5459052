"""`python -m jaxggm`: fit a penalty path to real data, print the strongest edges, save a picture.

The data is the Wisconsin breast-cancer table (Wolberg, Street and Mangasarian), which scikit-learn
ships. This needs the `all` extra.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_breast_cancer

import jaxggm as gg

PICTURE = "jaxggm.png"
SHOWN = 12  # the point of the path to draw: sparse enough to read


def main() -> None:
    table = load_breast_cancer(as_frame=True).data
    names = list(table.columns)
    S = gg.correlation(table)
    lams = gg.lambda_grid(S, 30)
    path = gg.glasso_path(S, lams)

    print(f"{path}\n\nThe strongest edges at lam = {lams[SHOWN]:.2f}:")
    print(gg.edges(path[SHOWN], names=names).head(10).round(3).to_string(index=False))

    figure, (left, right) = plt.subplots(
        1, 2, figsize=(18, 8), width_ratios=(1, 2), layout="constrained"
    )
    gg.plot.path(path, lams, names=names, ax=left).axvline(lams[SHOWN], color="grey", linestyle=":")
    kinds = [next(kind for kind in ("mean", "error", "worst") if kind in name) for name in names]
    short = [name.replace(kind, "").strip() for name, kind in zip(names, kinds, strict=True)]
    gg.plot.network(path[SHOWN], names=short, groups=kinds, ax=right)
    figure.savefig(PICTURE, dpi=120)
    print(f"\nSaved {PICTURE}")


if __name__ == "__main__":
    main()

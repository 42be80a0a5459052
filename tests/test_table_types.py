"""Every function that takes a table gives the same result for every type of table.

The estimators of `jaxggm.sklearn` are left out, since they validate as scikit-learn requires.
"""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from support import ar, draw

import jaxggm as gg

NAMES = list("abcde")
VALUES = np.round(4 * draw(ar(5, 0.6), 120))  # whole numbers, so that every dtype holds them
BITS = 1.0 * (VALUES > 0)
LABELS = np.arange(120) % 2
KEY = jax.random.key(0)

TABLE_TYPES = {
    "int16": lambda X: X.astype(np.int16),
    "big_endian": lambda X: X.astype(">f8"),
    "object_array": lambda X: X.astype(object),
    "masked_array": np.ma.masked_invalid,
    "nested_lists": np.ndarray.tolist,
    "jax": jnp.asarray,
    "scipy_sparse": scipy.sparse.csr_array,
    "pandas": lambda X: pd.DataFrame(X, np.arange(len(X))[::-1], NAMES),
    "pandas_nullable": lambda X: pd.DataFrame(X, columns=NAMES).convert_dtypes(),
    "pandas_object": lambda X: pd.DataFrame(X, columns=NAMES).astype(object),
    "pandas_arrow": lambda X: pd.DataFrame(X, columns=NAMES).astype("float64[pyarrow]"),
    "pandas_sparse": lambda X: pd.DataFrame(X).astype(pd.SparseDtype(float, 0)),
    "polars": lambda X: pl.DataFrame(X, NAMES).cast({"a": pl.Int32}),
    "polars_int128": lambda X: pl.DataFrame(X, NAMES).cast(pl.Int128),
    "polars_decimal": lambda X: pl.DataFrame(X, NAMES).cast(pl.Decimal(10, 2)),
    "polars_lazy": lambda X: pl.DataFrame(X, NAMES).lazy(),
    "arrow": lambda X: pa.table(dict(zip(NAMES, X.T, strict=True))),
}


def fit_lasso(X):
    return gg.glasso(gg.correlation(X), 0.1)


@cache
def get_selection():
    return gg.select(VALUES)


@cache
def get_ising_model():
    return gg.ising.fit(BITS, lam=0.05)


NUMERIC_FUNCTIONS = {
    "covariance": gg.covariance,
    "correlation": lambda X: gg.correlation(X, method="spearman"),
    "class_covariances": lambda X: gg.class_covariances(X, LABELS).S,
    "select": lambda X: gg.select(X).precision,
    "select_joint": lambda X: gg.select_joint(X, LABELS, lam1s=[0.2], lam2s=[0.1]).precision,
    "neighborhood": lambda X: gg.neighborhood(X, 0.5).coef,
    "score": lambda X: get_selection().score(X),
    "predictability": lambda X: gg.graphs.predictability(get_selection(), X),
    "log_density": lambda X: gg.gaussian.log_density(X, get_selection()),
    "desparsify": lambda X: gg.inference.desparsify(X).z,
    "deviance_test": lambda X: gg.inference.deviance_test(X, get_selection()).p_value,
    "stepwise": lambda X: gg.inference.stepwise(X, max_moves=1).precision,
    "bootstrap": lambda X: gg.inference.bootstrap(X, fit_lasso, num_resamples=3).mean,
    "bootstrap_at_lam": lambda X: gg.inference.bootstrap(X, 0.1, num_resamples=3).mean,
    "stability": lambda X: gg.inference.stability(X, fit_lasso, num_resamples=1).correlations,
    "compare": lambda X: gg.inference.compare(X, LABELS, fit_lasso, num_resamples=5).p_value,
    "sparse.glasso": lambda X: gg.sparse.glasso(X, 0.3).precision.toarray(),
    "sparse.glasso_path": lambda X: gg.sparse.glasso_path(X, [0.3])[0].precision.toarray(),
    "sparse.select": lambda X: gg.sparse.select(X, num_edges=2).precision.toarray(),
    "folds": lambda X: gg.learn.folds(X, 3).held_out,
    "folds_of_rows": lambda X: gg.learn.folds(X, 3, rows=True).held_out,
    "holdout": lambda X: gg.learn.holdout(X, X).held_out,
}
BINARY_FUNCTIONS = {
    "ising.fit": lambda X: gg.ising.fit(X, lam=0.05).coupling,
    "ising.energy": lambda X: gg.ising.energy(get_ising_model(), X),
    "ising.predictability": lambda X: gg.graphs.predictability(get_ising_model(), X),
    "fit_visible": lambda X: gg.boltzmann.fit_visible(X, steps=3).model.coupling,
    "fit_rbm": lambda X: gg.boltzmann.fit_rbm(KEY, X, 2, epochs=1).model.weights,
}
FUNCTIONS = NUMERIC_FUNCTIONS | BINARY_FUNCTIONS


@pytest.mark.slow
@pytest.mark.parametrize("function_name", FUNCTIONS)
def test_function_gives_same_result_for_every_table_type(function_name, subtests):
    function = FUNCTIONS[function_name]
    values = BITS if function_name in BINARY_FUNCTIONS else VALUES
    expected = np.asarray(function(values))
    assert np.isfinite(expected).any()
    for type_name, convert in TABLE_TYPES.items():
        with subtests.test(type_name):
            np.testing.assert_allclose(function(convert(values)), expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table])
def test_dataframe_columns_are_matched_by_name(convert):
    columns = dict(zip(NAMES, VALUES.T, strict=True))
    joint = gg.select_joint(convert(columns | {"arm": LABELS}), "arm", lam1s=[0.2], lam2s=[0.1])
    assert joint.names == tuple(NAMES)
    reordered = convert({"arm": LABELS} | dict(reversed(columns.items())))
    assert joint.score(reordered, "arm") == pytest.approx(joint.score(VALUES, LABELS))


def test_ordered_categories_keep_their_order_in_every_library():
    levels = ["low", "medium", "high"]
    codes = np.digitize(VALUES[:, 0], [-2, 2])
    item = pd.Categorical.from_codes(codes, levels, ordered=True)
    frame = pd.DataFrame({"item": item, "x": VALUES[:, 1]})
    enum = pl.DataFrame({"item": list(item), "x": VALUES[:, 1]}).cast({"item": pl.Enum(levels)})
    expected = gg.correlation(np.column_stack([codes, VALUES[:, 1]]), method="spearman")
    for table in (frame, enum, pa.Table.from_pandas(frame)):
        np.testing.assert_allclose(gg.correlation(table, method="spearman"), expected, atol=1e-6)

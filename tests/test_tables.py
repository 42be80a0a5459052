"""Reading tables, covariances and class covariances."""

from decimal import Decimal
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import ar, draw, relative_error

from jaxggm import class_covariances, covariance

X = draw(ar(4, 0.5), 50)
GAPPY = np.where(np.random.default_rng(1).random(X.shape) < 0.15, np.nan, X)
WEIGHTS = np.random.default_rng(2).random(50)
NAMES = list("abcd")


def numpy_covariance(X, weights=None):
    return np.cov(X.T, bias=True, aweights=weights)


def pairwise_covariance(X):
    columns = range(X.shape[1])
    pairs = [[X[:, [i, j]] for j in columns] for i in columns]
    return np.array([[numpy_covariance(x[~np.isnan(x).any(1)])[0, 1] for x in r] for r in pairs])


@pytest.mark.parametrize(
    "convert", [np.array, jnp.array, pd.DataFrame, pl.DataFrame, np.ndarray.tolist]
)
def test_every_library_gives_the_covariance(convert, dtype):
    S = covariance(convert(X))
    assert isinstance(S, jax.Array) and S.dtype == dtype and (S == S.T).all()
    assert relative_error(S, numpy_covariance(X)) < 10 * np.finfo(dtype).eps


def test_float32_input_gives_float32(float64):
    for convert in (np.array, jnp.array, pd.DataFrame, pl.DataFrame):
        assert covariance(convert(X.astype(np.float32)), weights=WEIGHTS).dtype == np.float32


def test_weights_and_centring(dtype):
    assert (
        relative_error(covariance(X, weights=1e60 * WEIGHTS), numpy_covariance(X, WEIGHTS)) < 1e-6
    )
    assert relative_error(covariance(X + 3, center=False), (X + 3).T @ (X + 3) / 50) < 1e-6
    spoiled = np.vstack([X, [1e30, np.nan, np.inf, 0]])
    S = covariance(spoiled, weights=np.append(WEIGHTS, 0))
    assert relative_error(S, numpy_covariance(X, WEIGHTS)) < 1e-6


def test_offsets_units_integers_and_booleans(dtype):
    counts, flags = np.round(3 * X[:, 1]).astype(np.int64), X[:, 2] > 0
    columns = {"a": X[:, 0] + 1e9, "b": counts + 2**62, "c": flags, "d": 1e-12 * X[:, 3]}
    expected = numpy_covariance(np.column_stack([X[:, 0], counts, flags, X[:, 3]]))
    units = np.outer([1, 1, 1, 1e-12], [1, 1, 1, 1e-12])
    for convert in (pd.DataFrame, pl.DataFrame):
        assert relative_error(covariance(convert(columns)) / units, expected) < 1e-6
    integers = np.round(3 * X).astype(np.int32)
    S = jax.jit(covariance)(integers + 10**9)
    assert relative_error(S, numpy_covariance(integers)) < 1e-6


def test_nullable_columns_hold_gaps():
    columns = {
        "a": [1, None, 3, 8, 2],
        "b": [True, False, None, False, True],
        "c": [0.5, 1, 2, 4, None],
    }
    values = np.array(list(columns.values()), float).T
    tables = [
        pd.DataFrame(columns).convert_dtypes(),
        pd.DataFrame(columns).convert_dtypes().to_numpy(),
        pd.DataFrame(columns).assign(c=[Decimal("0.5"), 1, 2, 4, None]),
        pl.DataFrame(columns, strict=False),
        list(zip(*columns.values(), strict=True)),
        np.ma.masked_equal(np.nan_to_num(values, nan=-9), -9),
    ]
    for table in tables:
        S = covariance(table, missing="pairwise")
        np.testing.assert_allclose(S, pairwise_covariance(values), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    "label",
    [
        ["x", "y"] * 25,
        ["1", "2"] * 25,
        pd.Categorical([1, 2] * 25),
        pd.date_range("2020", periods=50),
        pd.to_timedelta(np.arange(50), "D"),
    ],
)
def test_a_label_column_is_named(label):
    with pytest.raises(ValueError, match="'tag'"):
        covariance(pd.DataFrame(X).assign(tag=label))


def test_labels_in_polars_and_lists_are_named():
    text = pl.Series(["x", "y"] * 25)
    for label in (text, text.cast(pl.Categorical), pl.Series(range(50)).cast(pl.Date)):
        with pytest.raises(ValueError, match="'tag'"):
            covariance(pl.DataFrame(X).with_columns(tag=label))
    with pytest.raises(ValueError, match="column 1"):
        covariance([[1, "x"], [2, "y"]])


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (pd.DataFrame(X).assign(flat=0.1), {}, "constant.*'flat'"),
        ([[1, 2], [1, 3], [2, 4]], {"weights": [1, 1, 0]}, "constant.*column 0"),
        (GAPPY, {}, f"{np.isnan(GAPPY).sum()} missing.*missing="),
        ([[1, 2], [3, np.inf], [0, 1]], {"missing": "pairwise"}, "1 infinite.*row 1, column 1"),
        ([[1, None], [2, None], [None, 1], [None, 2]], {"missing": "pairwise"}, "0 and column 1"),
        ([[1, None], [2, 3], [None, 1]], {"missing": "complete"}, "1 complete row"),
        (X, {"missing": "drop"}, "missing must be"),
        (X[0], {}, "shape"),
        (X[:1], {}, "two rows"),
        ([[1, 2], [3]], {}, "rectangular"),
        (X * 1j, {}, "real"),
        (X * 1e30, {}, "range of float32"),
        (X, {"weights": -WEIGHTS}, r"weights\[0\]"),
        (X, {"weights": WEIGHTS[1:]}, "weights must have shape"),
        (X, {"weights": 0 * WEIGHTS}, "positive weights"),
    ],
)
def test_bad_input_is_explained(data, options, message):
    with pytest.raises(ValueError, match=message):
        covariance(data, **options)


def test_transposed_data_is_refused_at_once():
    with pytest.raises(MemoryError, match="transpose"):
        covariance(np.broadcast_to(0.0, (20, 2_000_000)))


def test_gaps_eager_and_traced(dtype):
    complete = ~np.isnan(GAPPY).any(1)
    cases = {"complete": numpy_covariance(X[complete]), "pairwise": pairwise_covariance(GAPPY)}
    for missing, S in cases.items():
        eager = partial(covariance, missing=missing)
        assert relative_error(eager(GAPPY), S) < 1e-6
        assert relative_error(jax.jit(eager)(GAPPY), S) < 1e-6
    S = covariance(GAPPY, weights=WEIGHTS, missing="complete")
    assert relative_error(S, numpy_covariance(X[complete], WEIGHTS[complete])) < 1e-6


def test_a_bad_lane_harms_no_other():
    flat = np.column_stack([X[:, :3], np.full(50, 0.1)])
    good, gappy, constant = jax.vmap(covariance)(np.stack([X, GAPPY, flat]))
    assert relative_error(good, numpy_covariance(X)) < 1e-6
    assert np.isnan(gappy).any() and constant[3, 3] == 0


def test_gradients_match_finite_differences(float64):
    direction, h = draw(np.eye(4), 50, seed=3), 1e-6
    for data, missing in ((X, "raise"), (GAPPY, "pairwise")):

        def total(t, data=data, missing=missing):
            S = covariance(
                data + t * direction, weights=WEIGHTS * (1 + t * X[:, 0]), missing=missing
            )
            return (S**2).sum()

        assert jax.jit(jax.grad(total))(0.0) == pytest.approx((total(h) - total(-h)) / (2 * h))


def test_class_covariances():
    labels = np.array(["b"] * 20 + ["a"] * 30)
    frame = pd.DataFrame(X, columns=NAMES)
    for data, by in (
        (frame, labels),
        (frame.assign(kind=labels), "kind"),
        (pl.DataFrame(X, schema=NAMES).with_columns(kind=labels), "kind"),
        (pl.DataFrame(X, schema=NAMES), pl.Series(labels).cast(pl.Categorical)),
    ):
        S, n, classes, names = class_covariances(data, by)
        assert (classes, n.tolist(), names) == (("a", "b"), [30, 20], tuple(NAMES))
        assert (
            relative_error(S, np.stack([numpy_covariance(X[20:]), numpy_covariance(X[:20])])) < 1e-6
        )
    assert class_covariances(X, pd.Categorical(labels, ["c", "b", "a"])).classes == ("b", "a")
    assert relative_error(jax.jit(lambda X: class_covariances(X, labels).S)(X), S) < 1e-6


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0] * 49 + [7], "Class 7 has only one row"),
        ([0] * 49 + [None], "missing.*row 49"),
        ([0.0] * 49 + [np.nan], "missing.*row 49"),
        ([0] * 49, "shape"),
        ("kind", "no column named 'kind'"),
        (X[:, 0] > 0, "In class False.*constant.*'sign'"),
    ],
)
def test_bad_labels_are_explained(labels, message):
    with pytest.raises(ValueError, match=message):
        class_covariances(pd.DataFrame(X).assign(sign=X[:, 0] > 0), labels)


def test_a_long_narrow_table_keeps_its_digits():
    flags = draw(ar(2, 0.4), 500_001) > 0.3
    assert relative_error(covariance(flags), numpy_covariance(flags)) < 1e-5

"""Run by test_batching.py: alone on four simulated devices, or as one of two processes."""

import sys

import jax
import numpy as np
from jax.sharding import AxisType, PartitionSpec
from support import ar, draw

import jaxggm as gg

LAMS = np.array([0.1, 0.2, np.nan, 0.3, 0.05, 0.4, 0.15])


def fit(lam):
    return gg.glasso(ar(5, 0.6), lam)


def check(mesh, expected):
    assert expected.converged.sum() == 6  # or NaN would equal NaN
    found = gg.batch_map(fit, LAMS, mesh=mesh, batch_size=2)
    np.testing.assert_allclose(found.precision, expected.precision, atol=1e-5)
    np.testing.assert_array_equal(found.status, expected.status)


def on_four_devices():
    jax.config.update("jax_num_cpu_devices", 4)
    expected = gg.batch_map(fit, LAMS)
    for kind in (AxisType.Auto, AxisType.Explicit):
        mesh = jax.make_mesh((2, 2), ("a", "b"), axis_types=(kind, kind))
        check(mesh, expected)
    with jax.set_mesh(mesh):
        check(mesh, expected)

    # Work and results follow the data, or else the default device.
    second, table = jax.devices()[1], draw(ar(5, 0.6), 200)
    S, X = jax.device_put((ar(5, 0.6), table), second)
    results = [gg.glasso_path(S, [0.2, 0.1]), gg.select(X), gg.batch_map(jax.numpy.sum, X)]
    with jax.default_device(second):
        results.append(gg.select(table))
    arrays = [leaf for leaf in jax.tree.leaves(results) if isinstance(leaf, jax.Array)]
    assert len(arrays) > 30
    assert {device for array in arrays for device in array.devices()} == {second}

    # A user's own shard_map, with its checks on, around a gradient and a path.
    slopes = jax.grad(lambda lams: gg.glasso_path(ar(5, 0.6), lams).precision[:, 0, 1].sum())
    mesh, split = jax.make_mesh((4,), ("a",), axis_types=(AxisType.Auto,)), PartitionSpec("a")
    found = jax.jit(jax.shard_map(slopes, mesh=mesh, in_specs=split, out_specs=split))(LAMS[3:])
    r = 0.6 - LAMS[3:]  # from 0.4 up the graph is a chain, where T_01 = -r / (1 - r^2)
    np.testing.assert_allclose(found[2], ((1 + r**2) / (1 - r**2) ** 2)[2], rtol=1e-3)


def on_two_processes(port, rank):
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(address, 2, int(rank), coordinator_bind_address=address)
    mesh = jax.make_mesh((2,), ("hosts",))
    assert jax.local_device_count() == 1
    check(mesh, gg.batch_map(fit, LAMS, batch_size=2))


if __name__ == "__main__":
    on_two_processes(*sys.argv[1:]) if sys.argv[1:] else on_four_devices()

"""XLA's GPU compiler takes every kind of program. It needs the extra `gpu-compiler`, and no GPU."""

from importlib.util import find_spec

import jax
import jax.numpy as jnp
import pytest

import jaxggm as gg
from benchmarks import h100

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not find_spec("jax_cuda12_plugin"), reason="needs the CUDA plugin"),
]

TABLE, MATRIX = (60, 8), (40, 40)
PROGRAMS = {
    "path": (lambda S: gg.glasso_path(S, jnp.array([0.4, 0.3, 0.2, 0.1]), batch_size=2), MATRIX),
    "joint": (lambda S: gg.joint_glasso(S, 0.1, 0.1), (3, *MATRIX)),
    "latent": (lambda S: gg.latent_glasso(S, 0.1, 0.5), MATRIX),
    "gradient": (jax.grad(lambda S: gg.glasso(S, 0.2).precision.sum()), MATRIX),
    "selection": (gg.select, TABLE),
    "nodewise": (lambda X: gg.neighborhood(X, 0.1), TABLE),
    "ising": (lambda X: gg.ising.fit(X, coding=(0, 1)), TABLE),
}


@pytest.mark.parametrize("kind", PROGRAMS)
def test_it_compiles_with_no_call_to_the_host(kind):
    text = h100.compiled(*PROGRAMS[kind]).text
    assert " while(" in text
    assert "callback" not in text
    assert "lapack" not in text


def test_a_fit_is_lean_and_uses_the_tensor_cores():
    program = h100.compiled(lambda S: gg.glasso(S, 0.2), (1000, 1000))
    assert 0 < program.copies <= 20
    assert program.scratch <= 22
    assert "bf16[1000,1000]" in program.text
    # The fallback, the retuning of its step, and three factorisations that dominance may spare.
    assert program.text.count(" conditional(") == 5

"""Train a small network to give each pair its penalty, over a batch of simulated problems."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax

import jaxggm as gg

TRAIN = 64  # problems
TEST = 256
STEPS = 80

p, n, hidden = 10, 40, 16
rng = np.random.default_rng(0)


def simulate(count):
    """Sample covariances of random sparse graphs, to be scored against the true covariances."""
    T = np.triu(rng.random((count, p, p)) < 0.15, 1) * rng.choice([-1.0, 1.0], (count, p, p))
    T = T + T.mT
    true = np.linalg.inv(T + (0.5 - np.linalg.eigvalsh(T)[:, :1, None]) * np.eye(p))
    X = rng.normal(size=(count, n, p)) @ np.linalg.cholesky(true).mT
    scale = np.sqrt((X**2).mean(1, keepdims=True))
    S = (X / scale).mT @ (X / scale) / n
    # Each pair's features: its correlation, and its entry in a ridge estimate of the precision.
    features = np.abs(np.stack([S, np.linalg.inv(S + 0.2 * np.eye(p))], -1))
    return gg.learn.Splits(S, true / scale / scale.mT, features)


def network(params, features):
    return jnp.tanh(features @ params["in"] + params["bias"]) @ params["out"] + params["base"]


def loss_on(problems, lams):
    def loss(job):
        return gg.learn.held_out_loss(gg.glasso(job[0], job[1]), job[2])

    return gg.batch_map(loss, (problems.train, lams, problems.held_out))


train, test = simulate(TRAIN), simulate(TEST)
single = gg.learn.minimize(train._replace(features=None), steps=25)
start = {
    "in": 3 * rng.normal(size=(2, hidden)),
    "bias": rng.normal(size=(1, 1, hidden)),
    "out": np.zeros(hidden),
    "base": jnp.log(single.penalty),
}
learned = gg.learn.minimize(
    train, start, log_penalty=network, optimizer=optax.adam(0.03), steps=STEPS, progress=True
)

lams = jax.vmap(lambda features: gg.learn.positive(network(learned.params, features)))(
    test.features
)
before, after = loss_on(test, np.full(lams.shape, single.penalty)), loss_on(test, lams)
print(f"Loss on new problems: one lam {before.mean():.3f}, the network {after.mean():.3f}")

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
left.plot(learned.history.loss, label="network")
right.plot(*(A[:, *np.triu_indices(p, 1)].ravel() for A in (test.features[..., 1], lams)), ",")
left.axhline(single.loss, color="0.6", linestyle="--", label="best single lam")
right.axhline(single.penalty, color="0.6", linestyle="--")
left.set(xlabel="Step", ylabel="Training loss per row")
right.set(xlabel="Size of the ridge estimate", ylabel="lam on new problems", yscale="log")
left.legend(frameon=False)
figure.savefig("penalty_network.png", dpi=150)

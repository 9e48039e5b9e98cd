"""A training loop in JAX that uploads each batch, and downloads results while it goes on."""

import jax
import jax.numpy as jnp
import numpy

assert jax.default_backend() == "gpu"


@jax.jit
def step(weights, batch):
    loss, gradient = jax.value_and_grad(lambda w: jnp.mean(jnp.tanh(batch @ w) ** 2))(weights)
    return weights - 0.1 * gradient, loss


weights, losses = jnp.eye(256), []
for count in range(200):
    weights, loss = step(weights, jax.device_put(numpy.random.rand(64, 256).astype("float32")))
    losses.append(loss + 1)
    weights.copy_to_host_async()
    if count % 10 == 9:
        print(float(losses[-5]), numpy.asarray(weights).sum())

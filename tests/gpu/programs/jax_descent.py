"""A compiled gradient descent. It prints what it computed."""

import jax
import jax.numpy as jnp

assert jax.default_backend() == "gpu"


@jax.jit
def step(weights):
    return weights - 0.1 * jax.grad(lambda w: jnp.sum(jnp.sin(w) ** 2))(weights)


weights = jnp.linspace(0, 9, 1024)
for _ in range(200):
    weights = step(weights)
print(sum(weights.tolist()))

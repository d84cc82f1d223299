"""A training loop of one's own, with tx's data, model, loss and search as plain functions.

Run it as python own_loop.py [WORKDIR].
"""

import sys

import jax
import optax

import tx

data = tx.prepare(tx.preset("demo"))
model = tx.build_model(data.config)
params = tx.init_params(model, jax.random.key(0))
optimizer = optax.adamw(3e-3)
state = optimizer.init(params)


@jax.jit
def update(params, state, batch, key):
    loss, gradients = jax.value_and_grad(lambda p: tx.loss(model, p, batch, key))(params)
    updates, state = optimizer.update(gradients, state, params)
    return optax.apply_updates(params, updates), state, loss


for step in range(600):
    params, state, loss = update(params, state, data.batch(step), jax.random.key(step))
    if step % 100 == 0:
        print(f"step {step}: loss {loss:.3f}")

translator = tx.Translator(data.config, data.vocabulary, params)
print(translator.translate("I am a student."))
translator.save(sys.argv[1] if sys.argv[1:] else "runs/mine")  # For evaluate, compare and export.

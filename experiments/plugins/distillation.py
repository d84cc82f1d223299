"""Word-level distillation (Kim and Rush, 2016): learn a teacher's distribution at each token.

Use it with --plugin=FILE --train.objective=distil --custom.teacher=WORKDIR. The teacher must have
the student's vocabulary, as it does when both have the same corpus and --data.vocab_size.
"""

import jax
import optax

import tx


# After the first four, tx offers the run's own `token_loss` and `vocabulary` to whoever names them.
def distil(
    model, params, batch, seeds, token_loss, vocabulary, teacher: str = "", trust: float = 0.5
):
    mentor = tx.load(teacher)  # This runs only while the step is being compiled.
    if mentor.vocabulary != vocabulary:
        raise tx.UserError(f"The teacher in {teacher} has another vocabulary than the student.")
    taught = jax.nn.softmax(tx.forward(mentor.model, mentor.params, batch).logits)
    logits = tx.forward(model, params, batch, seeds).logits  # With seeds, there is dropout.
    from_teacher = optax.softmax_cross_entropy(logits, taught)
    return trust * from_teacher + (1 - trust) * token_loss(logits, batch.labels)


tx.register("objective", "distil", distil)

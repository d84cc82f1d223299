"""`tx.prepare`: a corpus as batches, for a training loop of one's own."""

from tx.config import Config, Request
from tx.config.request import as_request
from tx.data.vocabulary import Vocabulary
from tx.errors import UserError
from tx.nn.types import Batch, Params
from tx.runtime.devices import local_devices
from tx.training.announcements import report_corpus
from tx.training.fine_tuning import source_of
from tx.training.inherited_rows import parents_params
from tx.training.preparation import Run, new_run
from tx.translation.provenance import remember


class TrainingData:
    """What `tx.prepare` returns.

    Attributes:
        config: The settings, with what the corpus has settled: the vocabulary's true size, the
            languages, and the default recipe's length.
        vocabulary: A `tx.Vocabulary`, learnt from the training pairs.
        valid: The held-out validation pairs, as (source, target) strings.
        steps_per_epoch: The number of batches in one pass over the training pairs.
        total_steps: The number of steps for which `tx.train` would run.

    Example:
        >>> data = tx.prepare(tx.preset("demo"))
        >>> data.vocabulary.size == data.config.data.vocab_size
        True
    """

    def __init__(self, run: Run) -> None:
        self.config: Config = run.config
        self.vocabulary: Vocabulary = run.vocabulary
        self.valid = list(run.corpus.valid)
        self.steps_per_epoch, self.total_steps = run.batches.steps_per_epoch, run.total_steps
        self._run = run

    def batch(self, step: int) -> Batch:
        """Returns the batch of a step, as a `tx.nn.Batch` of NumPy arrays.

        The same step always gives the same batch, and each epoch has a new order. Batches have
        one shape, or two if a few pairs are much longer than the rest.

        Args:
            step: Any whole number from 0. Batch 0 is the first that `tx.train` would take.
        """
        if step < 0:
            raise UserError(f"Steps count from 0, so there is no batch {step}.")
        return self._run.batches.at(int(step) + 1)

    def pretrained_params(self) -> Params:
        """Returns the weights of the model in `train.init_from`, with rows for `vocabulary`."""
        if not (source := source_of(self.config)):
            raise UserError("There are no pretrained weights without `train.init_from`.")
        return parents_params(source, self._run)


def prepare(config: Config | Request) -> TrainingData:
    """Reads, splits and tokenises the corpus as `tx.train` would, for a loop of your own.

    It writes only to tx's cache, which makes the next call quick.

    Args:
        config: Its `data.*` settings, `train.batch_tokens` and `train.seed` decide the batches.

    Returns:
        The settled config, the vocabulary and the batches, as a `tx.TrainingData`.

    Example:
        >>> data = tx.prepare(tx.preset("demo"))
        >>> model = tx.build_model(data.config)
        >>> params = tx.init_params(model, jax.random.key(0))
        >>> tx.loss(model, params, data.batch(0))
    """
    if not isinstance(config, Config | Request):
        raise UserError('tx.prepare takes settings: tx.prepare(tx.preset("demo")).')
    local_devices()  # JAX must start with the devices that later calls expect.
    report_corpus(run := new_run(as_request(config)))
    remember(run.config, run.vocabulary, run.provenance)  # For a `Translator` on this data.
    return TrainingData(run)

"""Multi30k as a TensorFlow Datasets builder. Importing this module registers `multi30k`."""

from collections.abc import Iterator
from typing import Any

import tensorflow_datasets as tfds

from tx.data.readers.multi30k import multi30k_pairs


class Multi30k(tfds.core.GeneratorBasedBuilder):
    """English and German image captions, from the files of the built-in corpus."""

    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS = [
        tfds.core.BuilderConfig(name="raw", description="As written."),
        tfds.core.BuilderConfig(name="tok", description="Lower-cased and tokenised."),
    ]

    def _info(self) -> tfds.core.DatasetInfo:
        return tfds.core.DatasetInfo(
            builder=self,
            description=self.__doc__,
            features=tfds.features.Translation(languages=("en", "de")),
            supervised_keys=("en", "de"),
            homepage="https://github.com/multi30k/dataset",
            disable_shuffling=True,  # So that a slice is a range of the files' lines.
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
        splits = {"train": "train", "validation": "valid", "test": "test"}
        return {name: self._generate_examples(split) for name, split in splits.items()}

    def _generate_examples(self, split: str) -> Iterator[tuple[int, dict[str, str]]]:
        pairs = multi30k_pairs(split, tokenised=self.builder_config.name == "tok")
        for number, (english, german) in enumerate(pairs):
            yield number, {"en": english, "de": german}

"""The vocabulary of a run that fine-tunes: its parent's, grown or shrunk to suit the corpus."""

import itertools
import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sentencepiece import SentencePieceProcessor

from tx.config.directions import Direction
from tx.config.language_codes import code_for, new_code
from tx.config.languages import same_language, standard_name
from tx.config.specs import parse_spec
from tx.data import spm_edits
from tx.data.corpus import stated_languages
from tx.data.identification import in_script_of
from tx.data.joint_vocabulary import learn_vocabulary, suited_size, suited_subwords
from tx.data.prepared import Corpus
from tx.data.survey import chunks
from tx.data.tokenised import reserved_tokens
from tx.data.vocabulary import Vocabulary
from tx.errors import UserError
from tx.runtime.cache import cached

_VERSION = 1  # Raise it when the same parent and corpus would give another vocabulary.
_COMMON = 3  # A rarer character keeps any spelling that it has, in bytes or by a look-alike.
_MUCH_WORSE = 1.5  # The parent's tokens for each of a vocabulary that is learnt from the text.
_FEWEST_SENTENCES = 100  # From fewer distinct ones, that cannot be told.
_SAMPLE_CHARACTERS = 10_000_000
_FOLDS = 5
_CHUNK = 10_000
_FILES = "source.spm", "target.spm"


class _Sample(NamedTuple):
    """Distinct sentences of one language."""

    side: int
    language: str
    sentences: list[str]

    @property
    def unseen(self) -> list[str]:
        """Those on which a vocabulary is judged, and from which it is not learnt."""
        return self.sentences[::_FOLDS]


def adapted_vocabulary(corpus: Corpus, parent: Vocabulary) -> Vocabulary:
    """Only the training pairs have a say in it. New pieces come after all the old ones."""
    data = corpus.data
    grow = data.grow if corpus.text.format > 3 else "nothing"  # As an older sweep's other trials.
    marked = _with_tokens(corpus, parent, may_add_languages=grow != "nothing")
    if grow == "nothing" and not data.shrink:
        return marked

    def build(folder: Path) -> None:
        vocabulary = marked if grow == "nothing" else _grown(corpus, marked, grow)
        vocabulary = _shrunk(corpus, vocabulary) if data.shrink else vocabulary
        for name, model in zip(_FILES, vocabulary.tokenisers, strict=True):
            (folder / name).write_bytes(model)
        (folder / "pieces").write_text(json.dumps(vocabulary.pieces))

    parts = corpus.sizes, [part.direction for part in corpus.parts]
    key = _VERSION, corpus.key, parts, marked.checksum, grow, data.shrink
    folder = cached("adapted", key, build)
    source, target = ((folder / name).read_bytes() for name in _FILES)
    return marked.with_pieces(json.loads((folder / "pieces").read_text()), (source, target))


def _with_tokens(corpus: Corpus, parent: Vocabulary, may_add_languages: bool) -> Vocabulary:
    """With a token for each of the corpus's languages and tags."""
    if parent.is_many_to_many:
        _check_languages(corpus)
        told: dict[object, Direction] = {}
        for direction in corpus.directions:
            for language in filter(None, direction) if may_add_languages else ():
                if code := new_code(language, tuple(parent.languages)):
                    parent = parent.with_language(code)
            # It refuses a language that it lacks.
            if (
                other := told.setdefault(parent.direction_tokens(*direction), direction)
            ) != direction:
                raise UserError(
                    f"This model cannot tell {other} from {direction}. Give both corpora the same "
                    "languages, and tell them apart with @tag."
                )
        return parent.reserving(reserved_tokens(corpus, has_languages=False))
    if parent.languages and not all(direction.target for direction in corpus.directions):
        raise UserError(
            f"The model in `train.init_from` has several languages ({', '.join(parent.languages)})"
            ". Give this corpus's as `data.source` and `data.target`."
        )
    # A model that has once been told its target language must always be.
    has_languages = bool(parent.languages) or len(corpus.directions) > 1
    return parent.reserving(reserved_tokens(corpus, has_languages))


def _check_languages(corpus: Corpus) -> None:
    """A model that pairs any two languages must be told the very ones that the corpus is in."""
    if not all(map(all, corpus.directions)):
        raise UserError(
            "The model in `train.init_from` must be told both languages. Give this corpus's "
            "as `data.source` and `data.target`."
        )
    # In a mixture, a direction that comes from the files' names has lost their scripts.
    for part in corpus.parts[: len(corpus.data.train)]:
        given = parse_spec(part.spec).applied_to(corpus.data)
        names = stated_languages(part.spec, corpus.data, as_spelt=True) or ()
        for side, taken in part.direction._asdict().items():
            for name in (name for name in names if same_language(name, taken)):
                if not getattr(given, side) and standard_name(name) != standard_name(taken):
                    raise UserError(
                        f"{part.spec} is named for {name}, but would be trained on as {taken}. "
                        f"Add @{side}={name} to it."
                    )


def _grown(corpus: Corpus, parent: Vocabulary, grow: str) -> Vocabulary:
    edited, pieces, samples = {}, dict.fromkeys(parent.pieces), _samples(corpus)
    if parent.is_many_to_many:
        _check_scripts(samples, parent)
    samples = samples if grow != "characters" else []
    own_tokens = _own_tokens(samples, parent) if grow == "auto" else [0] * len(samples)
    task = parent.decode(parent.encode_source([""])[0], "target")  # Its ids are stored.
    for original, sides in _sides_by_tokeniser(parent).items():
        written = _count_characters(_texts(corpus, [1])) if 1 in sides else {}
        model = spm_edits.keeping_as_written(
            original, (x for x in written if written[x] >= _COMMON)
        )
        tokeniser = SentencePieceProcessor(model_proto=model)
        counts = _count_characters(map(tokeniser.normalize, _texts(corpus, sides)))
        model = spm_edits.with_characters(model, counts, _COMMON)
        for sample, least in zip(samples, own_tokens, strict=True):
            if sample.side in sides and _tokens(model, sample.unseen) > _MUCH_WORSE * least:
                count = int(suited_subwords(sample.sentences))
                model = spm_edits.with_subwords(model, sample.sentences, count, task)
        edited[original], own = model, spm_edits.pieces_of(model)
        wanted = set(own[tokeniser.vocab_size() :])
        # Marian and M2M-100 have no id for some pieces that their tokenisers give.
        if unnumbered := set(own) - wanted - pieces.keys():
            wanted |= unnumbered & _used(corpus, model, sides)
        pieces |= dict.fromkeys(piece for piece in own if piece in wanted)
    source, target = map(edited.__getitem__, parent.tokenisers)
    return parent.with_pieces(list(pieces), (source, target))


def _check_scripts(samples: Sequence[_Sample], parent: Vocabulary) -> None:
    """NLLB's codes each stand for one script."""
    for sample in samples:
        code = code_for(sample.language, tuple(parent.languages), "data.target")
        if "_" in code and in_script_of(code, sample.sentences[:_FEWEST_SENTENCES]) is False:
            raise UserError(
                f"The model takes {sample.language} as {code}, but the text is in another script. "
                f"Name it with its own, as in `data.{Direction._fields[sample.side]}`=sr-Latn."
            )


def _count_characters(batches: Iterable[list[str]]) -> Counter[str]:
    return sum((Counter("".join(texts)) for texts in batches), Counter[str]())


def _shrunk(corpus: Corpus, vocabulary: Vocabulary) -> Vocabulary:
    """The training pairs are split as before, and so is a task prefix."""
    views = [vocabulary.marking(way.target, source=way.source) for way in corpus.directions]
    ids = {i for view in views for i in (*view.encode_source([""])[0], *view.target_marks)}
    ids |= {vocabulary.start_id, vocabulary.unknown_id}
    kept = {*map(vocabulary.pieces.__getitem__, ids), "<s>", "<pad>"}
    edited = {
        model: spm_edits.with_only(model, kept | _used(corpus, model, sides))
        for model, sides in _sides_by_tokeniser(vocabulary).items()
    }
    kept.update(*map(spm_edits.pieces_of, edited.values()))
    kept |= vocabulary.reserved.keys() - vocabulary.language_tokens.values()
    source, target = map(edited.__getitem__, vocabulary.tokenisers)
    pieces = [piece for piece in vocabulary.pieces if piece in kept or len(piece) == 1]
    return vocabulary.with_pieces(pieces, (source, target))


def _own_tokens(samples: Sequence[_Sample], parent: Vocabulary) -> list[float]:
    """Of each sample's unseen part, under a vocabulary of the rest that is at most the parent's."""
    seen = [x for sample in samples for i, x in enumerate(sample.sentences) if i % _FOLDS]
    if all(len(sample.sentences) < _FEWEST_SENTENCES for sample in samples):
        return [math.inf] * len(samples)
    theirs = {piece for model in parent.tokenisers for piece in spm_edits.pieces_of(model)}
    most = len(theirs) + 256 * ("<0x00>" not in theirs)  # tx's own have the bytes too.
    own, _ = learn_vocabulary(seen, min(suited_size(seen), most)).tokenisers
    return [
        _tokens(own, sample.unseen) if len(sample.sentences) >= _FEWEST_SENTENCES else math.inf
        for sample in samples
    ]


def _tokens(model: bytes, sentences: list[str]) -> int:
    return sum(map(len, SentencePieceProcessor(model_proto=model).encode(sentences)))


def _sides_by_tokeniser(vocabulary: Vocabulary) -> dict[bytes, tuple[int, ...]]:
    source, target = vocabulary.tokenisers
    return {source: (0, 1)} if source == target else {source: (0,), target: (1,)}


def _texts(corpus: Corpus, sides: Sequence[int]) -> Iterator[list[str]]:
    for pairs in chunks(corpus.training_pairs(), _CHUNK):
        yield [pair[side] for pair in pairs for side in sides]


def _used(corpus: Corpus, model: bytes, sides: Sequence[int]) -> set[str]:
    tokeniser, ids = SentencePieceProcessor(model_proto=model), set[int]()
    for texts in _texts(corpus, sides):
        ids.update(itertools.chain.from_iterable(tokeniser.encode(texts)))
    return set(map(tokeniser.id_to_piece, ids))


def _samples(corpus: Corpus) -> list[_Sample]:
    """One for each language on each side."""
    stride = corpus.characters // _SAMPLE_CHARACTERS + 1
    chosen = np.arange(sum(corpus.sizes)) % stride == 0
    parts = np.repeat(np.arange(len(corpus.sizes)), corpus.sizes)[chosen]
    found: dict[tuple[int, str], dict[str, None]] = defaultdict(dict)
    for pair, part in zip(corpus.selected(chosen), parts, strict=True):
        for side, language in enumerate(corpus.parts[part].direction):
            found[side, language or ""][pair[side]] = None
    return [_Sample(*key, list(sentences)) for key, sentences in found.items()]

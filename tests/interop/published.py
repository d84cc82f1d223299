"""Small models with random weights, saved by transformers in the published layouts."""

import copy
import io
import json

import jax
import numpy as np
import pytest
import safetensors.numpy
import sentencepiece

import tx
from tx.data.batches import one_per_row, teacher_forcing
from tx.data.readers.demo import demo_pairs
from tx.data.spm_schema import NORMAL, empty_model

torch, hub = pytest.importorskip("torch"), pytest.importorskip("transformers")

SOURCES, TARGETS = map(list, zip(*demo_pairs("test")[:12], strict=True))
SOURCES += ["Ｗide ﬁne letters… and a 傘."]
TARGETS += ["Ｗide ☂。"]
TASKS = {f"translation_en_to_{code}": {"prefix": f"Is he {code}: "} for code in ("zh", "de")}


def tokeniser(sentences, size=300, **options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences),
        model_writer=model,
        vocab_size=size,
        hard_vocab_limit=False,
        minloglevel=2,
        **options,
    )
    return model.getvalue()


def scramble(model):
    """No norm of ones or bias of zeros is left to hide a fault."""
    torch.manual_seed(0)
    for name, tensor in model.state_dict().items():
        if "embed_positions" not in name:
            tensor.normal_(0, 0.3)
    return model.eval()


def save_marian(folder, tokens=(), **changes):
    folder.mkdir()
    pieces = set(tokens)
    for side, name in enumerate(["source.spm", "target.spm"]):
        (folder / name).write_bytes(tokeniser([pair[side] for pair in demo_pairs("valid")]))
        own = sentencepiece.SentencePieceProcessor(str(folder / name))
        pieces |= set(own.id_to_piece(list(range(3, own.vocab_size()))))
    ids = {piece: i for i, piece in enumerate(["</s>", "<unk>", *sorted(pieces), "<pad>"])}
    (folder / "vocab.json").write_text(json.dumps(ids))
    files = (str(folder / name) for name in ("source.spm", "target.spm", "vocab.json"))
    hub.MarianTokenizer(*files, source_lang="en", target_lang="zh").save_pretrained(folder)
    stack = {"attention_heads": 2, "ffn_dim": 24}
    settings = {f"{name}_{k}": v for name in ("encoder", "decoder") for k, v in stack.items()}
    settings |= {"vocab_size": len(ids), "d_model": 16, "encoder_layers": 2, "decoder_layers": 1}
    settings |= dict.fromkeys(["pad_token_id", "decoder_start_token_id"], ids["<pad>"])
    settings |= {"activation_function": "swish", "scale_embedding": True}
    model = scramble(hub.MarianMTModel(hub.MarianConfig(**settings | changes)))
    model.save_pretrained(folder)
    return model


def save_t5(folder, **changes):
    folder.mkdir()
    sentences = [sentence for pair in demo_pairs("valid") for sentence in pair]
    spm = tokeniser([*sentences, ":"] * 2, pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
    (folder / "spiece.model").write_bytes(spm)
    own = hub.T5Tokenizer.from_pretrained(folder)
    own.save_pretrained(folder)
    settings = {"vocab_size": len(own) + 3, "d_model": 16, "d_kv": 6, "d_ff": 24, "num_heads": 2}
    settings |= {"num_layers": 1, "num_decoder_layers": 2, "task_specific_params": TASKS}
    config = hub.T5Config(**settings | changes, decoder_start_token_id=0)
    model = hub.T5ForConditionalGeneration(config)
    if changes.get("tie_word_embeddings") is False:
        model.lm_head.weight = torch.nn.Parameter(model.shared.weight.clone())
    scramble(model).save_pretrained(folder)
    return model


def save_mt5(folder, **changes):
    """Its tokeniser spells unknown characters in bytes, and has the sentinels among its pieces."""
    folder.mkdir()
    ids = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
    spm = tokeniser(
        SOURCES[:-1] + TARGETS[:-1], 400, byte_fallback=True, character_coverage=1, **ids
    )
    sentinels = empty_model()
    for i in reversed(range(3)):
        sentinels.pieces.add(piece=f"▁<extra_id_{i}>", score=0, type=NORMAL)
    (folder / "spiece.model").write_bytes(spm + sentinels.SerializeToString())
    own = hub.T5Tokenizer.from_pretrained(folder, extra_ids=0)
    own.save_pretrained(folder)
    settings = {"vocab_size": len(own) + 12, "d_model": 16, "d_kv": 5, "d_ff": 24, "num_heads": 3}
    model = hub.MT5ForConditionalGeneration(hub.MT5Config(**settings | changes, num_layers=1))
    model.lm_head.weight = torch.nn.Parameter(model.shared.weight.clone())
    scramble(model).save_pretrained(folder)
    return model


def save_many_to_many(folder, kind, **changes):
    """M2M-100 or NLLB, each with all of its languages and its own kind of tokeniser."""
    folder.mkdir()
    sentences = [sentence for pair in demo_pairs("valid") for sentence in pair]
    (spm := folder / "sentencepiece.bpe.model").write_bytes(tokeniser(sentences, model_type="bpe"))
    if kind == "nllb":
        codes = hub.models.nllb.tokenization_nllb.FAIRSEQ_LANGUAGE_CODES
        own = hub.NllbTokenizer.from_pretrained(folder, extra_special_tokens=codes)
        rows = len(own) + 2
    else:
        pieces = sentencepiece.SentencePieceProcessor(str(spm))
        # As in the published one, the order is another, and some pieces have no id.
        words = sorted(pieces.id_to_piece(list(range(3, pieces.vocab_size()))))[:-3]
        ids = {piece: i for i, piece in enumerate(["<s>", "<pad>", "</s>", "<unk>", *words])}
        (folder / "vocab.json").write_text(json.dumps(ids))
        own, rows = hub.M2M100Tokenizer(str(folder / "vocab.json"), str(spm)), len(ids) + 100 + 8
    own.save_pretrained(folder)
    stack = {"attention_heads": 2, "ffn_dim": 24}
    settings = {f"{name}_{k}": v for name in ("encoder", "decoder") for k, v in stack.items()}
    settings |= {"vocab_size": rows, "d_model": 16, "encoder_layers": 1, "decoder_layers": 2}
    model = scramble(hub.M2M100ForConditionalGeneration(hub.M2M100Config(**settings | changes)))
    with torch.no_grad():  # Else it would write one token, whatever it reads.
        for name, tensor in model.named_parameters():
            tensor *= 0.1 if name.endswith("bias") else 1 if "shared" in name else 4
    model.save_pretrained(folder)
    return model


def edit_json(file, **changes):
    def edit(folder):
        (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | changes))

    return edit


def edit_weights(changes):
    def edit(folder):
        tensors = safetensors.numpy.load_file(folder / "model.safetensors") | changes
        kept = {name: tensor for name, tensor in tensors.items() if tensor is not None}
        safetensors.numpy.save_file(kept, folder / "model.safetensors")

    return edit


def loaded(folder):
    """An export's model and tokeniser in transformers, which must find a place for every weight."""
    model, loading = hub.AutoModelForSeq2SeqLM.from_pretrained(folder, output_loading_info=True)
    assert not any(loading.values())
    return model, hub.AutoTokenizer.from_pretrained(folder)


def assert_same_ids_and_logits(translator, model, their_tokeniser, prefix, pairs=None, within=1e-4):
    sources, targets = pairs or (SOURCES, TARGETS)
    vocabulary, tokenise = translator.vocabulary, their_tokeniser
    ours = vocabulary.encode_source(sources), vocabulary.encode_target(targets)
    sources = [prefix + source for source in sources]
    assert ours == (tokenise(sources).input_ids, tokenise(text_target=targets).input_ids)
    inputs = tokenise(sources[-16:], text_target=targets[-16:], padding=True, return_tensors="pt")
    with torch.no_grad():  # In float64, so that only our own rounding counts.
        expected = copy.deepcopy(model).double()(**inputs).logits.numpy()
    sides = (one_per_row(s[-16:], (len(expected), max(map(len, s[-16:])))) for s in ours)
    source, target, _ = teacher_forcing(*sides, vocabulary.start_id)
    apply = jax.jit(tx.build_model(translator.config).apply)
    x, matrix = apply({"params": translator.params}, source, target)
    real = target.segments > 0
    np.testing.assert_allclose((x @ matrix.T)[real], expected[real], atol=within)


def greedy(model, their_tokeniser, sources, **options):
    inputs = their_tokeniser(sources, padding=True, return_tensors="pt")
    ids = model.generate(**inputs, num_beams=1, **options)
    return their_tokeniser.batch_decode(
        ids, skip_special_tokens=True, clean_up_tokenization_spaces=False
    )

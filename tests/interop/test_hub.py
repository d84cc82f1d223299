"""Importing by name, through the Hub's real client. It needs neither PyTorch nor transformers."""

import json
import sys
import threading

import numpy as np
import pytest
import safetensors.numpy
from huggingface_hub import constants, file_download

import tx
from tests.interop.local_hub import NAME, LocalHub
from tx.interop.pretrained import Pretrained
from tx.storage.workdir import Workdir

PIECES = ["<pad>", "</s>", "<unk>", "▁", "a", "b", "▁ab"]
CONFIG = {"model_type": "t5", "vocab_size": 7, "num_layers": 1, "num_heads": 1}
CONFIG |= {"d_model": 4, "d_kv": 4, "d_ff": 4}
TOKENISER = {"model": {"vocab": [[piece, -1.0] for piece in PIECES]}}
PICKLED = {
    "config.json": json.dumps(CONFIG).encode(),
    "tokenizer.json": json.dumps(TOKENISER).encode(),
    "pytorch_model.bin": b"never fetched",
}


def t5_shapes():
    yield "shared", (7, 4)
    for stack, attentions in ("encoder", ["Self"]), ("decoder", ["Self", "EncDec"]):
        layer = f"{stack}.block.0.layer"
        yield f"{stack}.final_layer_norm", (4,)
        yield f"{layer}.0.SelfAttention.relative_attention_bias", (32, 1)
        matrices = [[f"{kind}Attention.{m}" for m in "qkvo"] for kind in attentions]
        for i, names in enumerate([*matrices, ["DenseReluDense.wi", "DenseReluDense.wo"]]):
            yield f"{layer}.{i}.layer_norm", (4,)
            yield from ((f"{layer}.{i}.{name}", (4, 4)) for name in names)


def weights(value, shards=1):
    """The files of a T5 in which every weight is this value."""
    tensors = [(f"{name}.weight", np.full(shape, value, "float32")) for name, shape in t5_shapes()]
    if shards == 1:
        return {"model.safetensors": safetensors.numpy.save(dict(tensors))}
    parts = {f"model-{i}.safetensors": dict(tensors[i::shards]) for i in range(shards)}
    index = {"weight_map": {name: file for file, part in parts.items() for name in part}}
    files = {file: safetensors.numpy.save(part) for file, part in parts.items()}
    return files | {"model.safetensors.index.json": json.dumps(index).encode()}


def fetched(revision=None):
    """The value of the weights that the name and revision lead to."""
    tensors = Pretrained(NAME, revision).tensors()
    assert len(tensors) == len(list(t5_shapes()))
    (value,) = {x for each in tensors.values() for _, block in each.blocks() for x in block.flat}
    return value


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    """A model with only pickled weights, as most of OPUS-MT's are."""
    with LocalHub() as server:
        template = server.address + "/{repo_id}/resolve/{revision}/{filename}"
        for module in constants, file_download:
            monkeypatch.setattr(module, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
        monkeypatch.setattr(constants, "ENDPOINT", server.address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setenv("TX_CACHE", str(tmp_path / "cache"))
        server.commit(PICKLED)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()
    assert all(method != "POST" and not path.endswith(".bin") for method, path in server.requests)


def test_an_import_takes_the_bots_safetensors_and_records_both_commits(hub, cli, tmp_path):
    converted = hub.pull_request(weights(2))
    status, _, said = cli("import", f"--pretrained={NAME}", f"--workdir={tmp_path / 'run'}")
    assert status == 0 and "refs/pr/1" in said
    model = tx.load(tmp_path / "run")
    assert (model.params["embedding"] == 2 / np.sqrt(4)).all()
    assert Workdir(tmp_path / "run").read_origin()["pretrained"] == (
        f"{NAME}@{hub.refs['main']} with the weights of refs/pr/1@{converted}"
    )


def test_the_flag_chooses_the_revision(hub, cli, tmp_path):
    commit = hub.commit(weights(2), "v2")
    flags = f"--pretrained={NAME}", f"--workdir={tmp_path / 'run'}", "--revision=v2"
    assert cli("import", *flags)[0] == 0
    assert Workdir(tmp_path / "run").read_origin()["pretrained"] == f"{NAME}@{commit}"


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize("is_mirror", [False, True])
def test_only_the_bots_open_conversion_of_this_commit_counts(hub, shards, is_mirror):
    hub.is_mirror = is_mirror
    hub.pull_request(weights(1), author="stranger")
    hub.pull_request(weights(2), title="Something else")
    hub.pull_request(weights(3), status="closed")
    hub.pull_request(None)
    with pytest.raises(tx.UserError, match="no pickled weights"):
        fetched()
    hub.pull_request(weights(5))
    hub.commit({"README.md": b"Retrained."})
    with pytest.raises(tx.UserError, match="not converted from this commit.*revision=refs/pr/5"):
        fetched()
    hub.pull_request(weights(6, shards))
    assert fetched() == 6


def test_a_commit_on_top_of_the_bots_disqualifies_it(hub):
    hub.pull_request(weights(1))
    hub.commit(weights(2), "refs/pr/1", onto="refs/pr/1")
    with pytest.raises(tx.UserError, match="not converted from this commit"):
        fetched()


def test_revisions(hub):
    pickled = hub.refs["main"]
    hub.pull_request(weights(1))
    hub.pull_request(weights(2), author="stranger")
    hub.commit(weights(3), "a/branch")
    older = hub.commit(weights(4))
    hub.commit(weights(5))
    revisions = pickled, "refs/pr/2", "a/branch", older, None
    assert list(map(fetched, revisions)) == [1, 2, 3, 4, 5]


def test_all_files_are_of_one_commit(hub):
    hub.commit(weights(1))
    files = Pretrained(NAME)
    hub.commit(weights(2))
    ((_, block),) = files.tensors()["shared.weight"].blocks()
    assert (block == 1).all()


@pytest.mark.parametrize("shards", [1, 3])
def test_a_second_import_needs_no_hub(hub, shards):
    hub.is_mirror = True  # Then the cache does not even learn which files are absent.
    hub.pull_request(weights(1), author="stranger")
    hub.pull_request(weights(2, shards))
    assert (fetched("refs/pr/1"), fetched()) == (1, 2)
    hub.shutdown()
    hub.server_close()
    assert (fetched("refs/pr/1"), fetched()) == (1, 2)
    with pytest.raises(tx.UserError, match="The cache has no tokenizer.json"):
        Pretrained(NAME).read("tokenizer.json")
    with pytest.raises(tx.UserError, match="Cannot fetch other/model, which is no folder"):
        Pretrained("other/model")


def test_a_strangers_weights_in_the_cache_are_not_taken_for_the_bots(hub):
    hub.pull_request(weights(1), author="stranger")
    assert Pretrained(NAME).has("config.json") and fetched("refs/pr/1") == 1
    hub.failing[""] = 503
    with pytest.raises(tx.UserError, match="The cache has no model.safetensors"):
        fetched()


def test_a_file_that_fails_to_come_is_not_taken_for_absent(hub):
    hub.failing["added_tokens.json"] = 403
    with pytest.raises(tx.UserError, match="Cannot fetch added_tokens.json"):
        Pretrained(NAME).json("added_tokens.json", optional=True)


def test_mistakes_are_named_before_any_weights_come(hub, tmp_path):
    hub.commit(weights(1) | {"config.json": b'{"model_type": "bart"}'})
    for name, revision, words in [
        (NAME, None, "model_type bart"),
        (NAME, "v9", "has no revision v9"),
        ("nobody/nothing", None, "Cannot fetch nobody/nothing, which is no folder"),
        ("./no/such/folder", None, "which is no folder"),
        (tmp_path, "v1", "revision is for a model on the Hub"),
    ]:
        with pytest.raises(tx.UserError, match=words):
            tx.import_model(name, tmp_path / "run", revision=revision)
    assert not [path for _, path in hub.requests if "safetensors" in path]


def test_a_tokenizer_json_is_read_without_sentencepieces_own_protobuf_classes(monkeypatch):
    import sentencepiece

    monkeypatch.setitem(sys.modules, "sentencepiece.sentencepiece_model_pb2", None)
    monkeypatch.delattr(sentencepiece, "sentencepiece_model_pb2", raising=False)
    monkeypatch.delitem(sys.modules, "tx.interop.tokenizer_json", raising=False)
    from tx.interop.tokenizer_json import as_sentencepiece

    tokeniser = sentencepiece.SentencePieceProcessor(model_proto=as_sentencepiece(TOKENISER))
    assert tokeniser.encode("ab ba c") == [6, 3, 5, 4, 3, 2]
    assert tokeniser.is_control(1) and tokeniser.unk_id() == 2

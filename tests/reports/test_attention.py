import warnings
from xml.etree import ElementTree

import matplotlib.image
import numpy as np
import pytest

import tx
from tx import nn
from tx.pictures.fonts import drawable
from tx.storage.workdir import Workdir


@pytest.fixture(scope="module")
def translator(trained):
    return tx.load(trained, devices=1)


def test_the_arrays_are_labelled_normalised_and_triangular(translator):
    maps = translator.attention("I am a student.")
    s, t = len(maps.source), len(maps.target)
    assert maps.translation == translator.translate("I am a student.")
    assert "".join(maps.source) == "▁I▁am▁a▁student.</s>"
    assert [x.shape for x in (maps.encoder, maps.decoder, maps.cross)] == [
        (1, 2, *sides) for sides in ((s, s), (t, t), (t, s))
    ]
    for weights in maps.encoder, maps.decoder, maps.cross:
        np.testing.assert_allclose(weights.sum(-1), 1, rtol=1e-5)
    assert ((maps.decoder > 0) == np.tri(t, dtype=bool)).all()


def test_the_encoders_weights_are_pytorchs(translator, trained):
    torch = pytest.importorskip("torch")
    (ids,) = Workdir(trained).read_vocabulary().encode_source(["She is not a doctor."])
    params = translator.params["encoder_0"]["self_attention"]
    x = nn.embed(np.array([ids]), translator.params["embedding"])
    x += nn.sinusoids(np.arange(len(ids)), 16)
    x = torch.tensor(np.array(nn.layer_norm(x, params["norm"])))
    oracle = torch.nn.MultiheadAttention(16, 2, batch_first=True)
    for name, kind in ("in_proj_weight", "kernel"), ("in_proj_bias", "bias"):
        parts = [params[part][kind].T for part in ("query", "key", "value")]
        getattr(oracle, name).data = torch.tensor(np.concatenate(parts))
    expected = oracle(x, x, x, average_attn_weights=False)[1].detach()
    np.testing.assert_allclose(
        translator.attention("She is not a doctor.").encoder, expected, atol=1e-5
    )


def test_a_character_in_bytes_is_labelled_with_itself(translator):
    assert translator.attention("I", target="傘").target[-4:] == [
        "傘 1/3",
        "傘 2/3",
        "傘 3/3",
        "</s>",
    ]


@pytest.mark.parametrize("suffix", ["png", "SVG", "pdf"])
def test_any_label_is_drawn_as_text_with_no_missing_glyph(suffix, tmp_path):
    labels, weights = [r"$\frac$", "<script>", "学習한", "łж", "ก\x01"], np.full((2, 1, 5, 5), 0.2)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        tx.Attention("", "", labels, labels, *[weights] * 3).save(path := tmp_path / f"a.{suffix}")
    assert drawable("ก学")[0] == "U+0E01 学"
    if suffix == "SVG":
        assert not list(ElementTree.parse(path).iterfind(".//{*}script"))
        assert "NotoSansCJK" in path.read_text("utf-8")


def test_the_command_draws_the_mask_in_grey(trained, cli, tmp_path):
    def grey_pixels(kind):
        path = tmp_path / "new" / f"{kind}.png"
        flags = "--text=I am a student.", f"--output={path}", f"--kind={kind}", "--devices=1"
        assert cli("attention", f"--workdir={trained}", *flags)[0] == 0
        return (
            np.isclose(matplotlib.image.imread(path)[..., :3], 217 / 255, atol=0.005).all(-1).sum()
        )

    assert grey_pixels("decoder") > 10 * grey_pixels("cross")


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--output=a.docx", "must end in"),
        ("--kind=self", "one of encoder"),
        ("--layer=2", "from 1 to 1"),
        ("--text= ", "must be one sentence"),
    ],
)
def test_mistakes(flag, message, trained, cli, tmp_path):
    flags = f"--workdir={trained}", "--devices=1", "--text=I", f"--output={tmp_path}/a.png", flag
    status, _, messages = cli("attention", *{each.split("=")[0]: each for each in flags}.values())
    assert status == 1 and message in messages and not any(tmp_path.iterdir())

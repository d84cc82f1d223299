import jax
import numpy as np
import pytest

import tx

SOURCES = ["He has two cats and three books.", "I am a student.", "Is my friend a nurse? " * 9]
TARGETS = ["他有两只猫。", "傘", "我是学生。"]


@pytest.fixture(scope="module")
def translator(trained):
    return tx.load(trained, devices=1)


def test_the_states_begin_with_the_embeddings_and_end_in_what_predicts_the_target(translator):
    vocabulary, embedding = translator.vocabulary, translator.params["embedding"]
    found = translator.hidden_states(SOURCES, TARGETS, batch_size=2)
    for source, target, states in zip(SOURCES, TARGETS, found, strict=True):
        ids, labels = vocabulary.encode(source), vocabulary.encode(target, "target")
        assert states.encoder.shape == (2, len(ids), 16) and len(states.source) == len(ids)
        assert states.decoder.shape == (2, len(labels), 16) and states.translation == target
        expected = embedding[np.array(ids)] * 4 + tx.nn.sinusoids(np.arange(len(ids)), 16)
        np.testing.assert_allclose(states.encoder[0], expected, atol=1e-5)
        log_probs = np.asarray(jax.nn.log_softmax(states.decoder[-1] @ embedding.T))
        total = log_probs[np.arange(len(labels)), labels].sum()
        assert total == pytest.approx(translator.score(source, target), abs=1e-3)
    assert found[1].decoder_input[-3:] == ["傘 1/3", "傘 2/3", "傘 3/3"]


def test_without_targets_the_decoder_reads_its_own_translation(translator):
    states, maps = translator.hidden_states(SOURCES[1]), translator.attention(SOURCES[1])
    assert isinstance(states, tx.HiddenStates)
    assert states.translation == translator.translate(SOURCES[1])
    assert (states.source, states.decoder_input) == (maps.source, maps.decoder_input)
    in_a_batch = translator.hidden_states(iter(SOURCES[:2]))[1]
    np.testing.assert_allclose(in_a_batch.decoder, states.decoder, atol=1e-5)


def test_blank_and_over_long_lines_give_none_and_keep_their_places(translator):
    with pytest.warns(tx.TxWarning, match="Line 3: no hidden states.*over 20 subwords"):
        blank, short, long = translator.hidden_states([" ", *SOURCES[1:]], max_length=20)
    assert blank is long is None and short.text == SOURCES[1]
    assert translator.hidden_states(SOURCES[1], "") is None and translator.hidden_states([]) == []


def test_mistakes_are_named(translator, trained):
    with pytest.raises(tx.UserError, match="Target 2 is missing"):
        translator.hidden_states(SOURCES, TARGETS[:1])
    with pytest.raises(tx.UserError, match="but not both"):
        translator.hidden_states(SOURCES, TARGETS[0])
    with pytest.raises(tx.UserError, match="An ensemble has no hidden states"):
        tx.load([trained, trained], devices=1).hidden_states(SOURCES)

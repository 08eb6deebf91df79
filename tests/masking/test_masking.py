"""Drawing targets, hiding them, and cutting documents into windows."""

from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nbmlm_fairseq.masking.masker import Masker, MaskRates, PositionLogits, sample_generator
from nbmlm_fairseq.tokens.ragged import Ragged
from nbmlm_fairseq.tokens.subwords import Spelling, load_subwords
from nbmlm_fairseq.tokens.vocabulary import Specials, Vocabulary
from nbmlm_fairseq.tokens.windows import Windows, document_spans

SPECIALS = Specials(mask=4)
VOCABULARY = Vocabulary([f"t{i}" for i in range(1000)], SPECIALS, "test")
MASKER = Masker(VOCABULARY, MaskRates())


def inclusion(scores, temperature, mask_prob, draws=20_000):
    """Return how often each position of a sample with these scores is a target."""
    ids = 5 + np.arange(len(scores))
    logits = PositionLogits(np.r_[np.zeros(5), scores].take, temperature)(ids)
    masker = Masker(VOCABULARY, MaskRates(mask_prob))
    generator = np.random.default_rng(0)
    times_a_target = np.zeros(len(ids))
    for _ in range(draws):
        _, targets = masker(ids, logits, generator)
        times_a_target[targets] += 1
    return times_a_target / draws


def test_inclusion_matches_exact_sampling_without_replacement():
    scores = np.array([0, 0.2, 0.5, 0.9, 1.4, 0])
    weights = np.exp(scores / 0.5)
    exact = np.zeros(6)
    for order in map(list, permutations(range(6), 3)):
        drawn = weights[order]
        left_before_each_draw = weights.sum() - np.cumsum(drawn) + drawn
        exact[order] += np.prod(drawn / left_before_each_draw)
    np.testing.assert_allclose(inclusion(scores, 0.5, 0.5), exact, atol=0.012)


def test_inclusion_is_uniform_as_the_temperature_grows():
    np.testing.assert_allclose(inclusion(np.arange(6.0), 1e4, 0.5), 0.5, atol=0.012)


def test_a_few_heavy_tokens_at_a_low_temperature_still_give_15_percent():
    ids = np.arange(5, 205)
    scores = np.zeros(1000)
    scores[5:8] = 12
    with np.errstate(all="raise"):
        _, targets = MASKER(ids, PositionLogits(scores.take, 0.01)(ids), np.random.default_rng(0))
    assert len(set(targets)) == 30 and {0, 1, 2} <= set(targets)


@pytest.mark.parametrize("shares", [(0.8, 0.1, 0.1), (0.5, 0.3, 0.2)])
def test_the_fates_of_targets(shares):
    ids = np.random.default_rng(0).integers(5, 1000, 300_000)
    inputs, targets = Masker(VOCABULARY, MaskRates(0.15, *shares[1:]))(ids, 0.0 * ids, np.random.default_rng(1))
    masked = (inputs[targets] == 4).mean()
    same = (inputs[targets] == ids[targets]).mean()
    np.testing.assert_allclose([masked, 1 - masked - same, same], shares, atol=0.007)
    assert len(targets) == 45_000 and inputs.min() == 4


def test_random_replacements_follow_the_frequencies():
    frequencies = np.zeros(1000)
    frequencies[[SPECIALS.eos, 10, 20]] = [100, 1, 3]
    masker = Masker(VOCABULARY, MaskRates(1, random_token_prob=1, leave_unmasked_prob=0), frequencies=frequencies)
    inputs, _ = masker(np.full(20_000, 5), np.zeros(20_000), np.random.default_rng(0))
    assert set(inputs) == {10, 20}
    assert np.mean(inputs == 20) == pytest.approx(0.75, abs=0.015)


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(st.lists(st.integers(0, 12), max_size=40), st.integers(0, 99))
def test_only_text_is_a_target_and_only_targets_change(ids, seed):
    ids = np.array(ids, np.int64)
    inputs, targets = MASKER(ids, np.where(ids < 5, 50.0, 0), np.random.default_rng(seed))
    text = (ids > 4).sum()
    assert (ids[targets] > 4).all() and (inputs[targets] >= 4).all() and len(set(targets)) == len(targets)
    assert min(text, max(1, np.floor(0.15 * text))) <= len(targets) <= np.ceil(0.15 * text)
    assert (np.delete(inputs, targets) == np.delete(ids, targets)).all()


def test_a_mask_depends_on_seed_epoch_and_sample():
    ids = np.arange(5, 205)

    def masked(seed=1, epoch=1, sample=1):
        inputs, _ = MASKER(ids, np.zeros(len(ids)), sample_generator(seed, epoch, sample))
        return tuple(inputs)

    assert masked() == masked()
    assert len({masked(), masked(seed=2), masked(epoch=2), masked(sample=2)}) == 4


@pytest.mark.parametrize("kind", ["roberta", "bert", "sentencepiece"])
def test_whole_words_are_masked_together(kind, tiny_model, sentencepiece_model):
    subwords = load_subwords(str(sentencepiece_model if kind == "sentencepiece" else tiny_model(kind)))
    words = ["unbelievably", "tedious", "acting", "throughout", "everything", "of", "it"] * 4
    ids = subwords.encode([" " + " ".join(words)])[0]
    word_of = np.repeat(np.arange(len(words)), subwords.encode([f" {word}" for word in words]).sizes - 1)
    assert len(word_of) == len(ids) - 1 > len(words)
    masker = Masker(subwords.vocabulary, MaskRates(), Spelling.of(subwords.vocabulary))
    shares = []
    for seed in range(200):
        inputs, targets = masker(ids, 0.0 * ids, np.random.default_rng(seed))
        masked = np.flatnonzero(inputs == masker.mask_id)
        assert set(masked) == set(np.flatnonzero(np.isin(word_of, word_of[masked])))  # a word has one fate
        assert set(targets) == set(np.flatnonzero(np.isin(word_of, word_of[targets])))
        shares.append(len(targets) / len(word_of))
    assert np.mean(shares) == pytest.approx(0.15, abs=0.015)


def windows(long_documents):
    items = Ragged.from_rows([[*range(10, 20), 2], [2], [30, 31, 32, 33, 2]])
    return Windows(items.ids, document_spans(items.offsets), SPECIALS, 6, long_documents)


def samples(cut, seed=0):
    return [cut.sample(i, np.random.default_rng(seed)).tolist() for i in range(len(cut))]


def test_a_long_document_keeps_its_first_window_and_the_rest_is_counted():
    first = windows("first")
    assert samples(first) == [[0, 10, 11, 12, 13, 2], [0, 30, 31, 32, 33, 2]]
    assert "6 tokens" in first.report() and "1 empty" in first.report()


def test_every_window_or_a_random_one():
    assert [sample[1:-1] for sample in samples(windows("all"))[:3]] == [[10, 11, 12, 13], [14, 15, 16, 17], [18, 19]]
    drawn = {tuple(samples(windows("random"), seed)[0]) for seed in range(100)}
    assert drawn == {(0, *range(start, start + 4), 2) for start in range(10, 17)}

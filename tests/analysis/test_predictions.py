"""Seed ensembles and disagreement, checked against the same sums made with all seeds in memory."""

import tracemalloc
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax

from seedsweep_analysis.questions.ensembles import accumulator_for
from seedsweep_analysis.readers.predictions import Predictions, read_predictions
from seedsweep_core.errors import InputError


def together(runs, metric=""):
    accumulator = None
    for run in runs:
        accumulator = accumulator or accumulator_for(run, metric, None)
        accumulator.add(run)
    return accumulator.result(None)


def runs_of(kind, targets, values):
    return (Predictions(kind, np.arange(len(targets)), targets, each) for each in values)


def check_ensembles(found, values, score):
    seeds = len(values)
    assert [each.size for each in found.ensembles] == sorted(
        {seeds, *(size for size in (1, 2, 4, 8) if size <= seeds)}
    )
    for each in found.ensembles:
        starts = range(0, seeds - each.size + 1, each.size)
        scores = [score(values[start : start + each.size].mean(0)) for start in starts]
        expected = len(scores), np.mean(scores), min(scores), max(scores)
        assert (each.ensembles, each.mean, each.min, each.max) == pytest.approx(expected, 1e-4)


SHAPES = st.sampled_from([(30,), (12, 3), (6, 4, 2)])


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(2, 11), SHAPES)
def test_classes(seeds, shape):
    generator = np.random.default_rng(seeds)
    targets = generator.integers(0, 3, shape)
    targets.flat[::7] = -100
    values = softmax(generator.normal(size=(seeds, *shape, 4)) + np.eye(4)[targets.clip(0)], -1)
    found, counted = together(runs_of("probabilities", targets, values)), targets >= 0
    check_ensembles(found, values, lambda mean: (mean.argmax(-1) == targets)[counted].mean())
    chosen = values.argmax(-1)
    differing = np.mean([a != b for a, b in combinations(chosen, 2)], 0)
    assert found.disagreement == pytest.approx(differing[counted].mean())
    for row in found.by_class:
        scores = (chosen == targets)[:, targets == int(row.name)].mean(1)
        expected = scores.mean(), scores.std(ddof=1), scores.min()
        assert (row.mean, row.std, row.min) == pytest.approx(expected, abs=1e-7)
    by_sample = [d[c].mean() if c.any() else 0 for d, c in zip(differing, counted, strict=True)]
    top = found.most_seed_dependent[0]
    assert top.disagreement == pytest.approx(max(by_sample)) == by_sample[top.sample]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(2, 11), SHAPES, st.sampled_from(["mae", "mse"]))
def test_numbers_that_are_large_beside_their_errors(seeds, shape, metric):
    generator, loss = np.random.default_rng(seeds), {"mae": np.abs, "mse": np.square}[metric]
    targets = 1e9 + generator.normal(size=shape)
    values = targets + generator.normal(0.5, 1, (seeds, *shape))
    found = together(runs_of("numbers", targets, values), metric)
    check_ensembles(found, values, lambda mean: loss(mean - targets).mean())
    squares = np.mean([np.square(a - b) for a, b in combinations(values, 2)], 0)
    assert found.disagreement == pytest.approx(np.sqrt(squares.mean()), 1e-5)
    assert found.error == pytest.approx(np.sqrt(np.square(values - targets).mean()), 1e-5)
    assert found.most_seed_dependent[0].sample == squares.reshape(shape[0], -1).sum(1).argmax()
    losses = loss(values - targets)
    if len(shape) == 1:
        by_group = losses[:, targets.argsort()].reshape(seeds, 5, -1).mean(2)
    else:
        by_group = losses.reshape(seeds, -1, shape[-1]).mean(1)
    expected = sorted(by_group.std(0, ddof=1), reverse=True)
    assert [row.std for row in found.by_class] == pytest.approx(expected, abs=1e-5)


def test_a_vote_counts_a_tie_as_a_lot_and_takes_classes_that_no_target_has():
    votes = np.array([["a", "b", "a"], ["a", "c", "b"], ["a", "d", "b"]])
    found = together(runs_of("labels", np.array(["a", "b", "b"]), votes))
    assert [each.mean for each in found.ensembles] == pytest.approx([2 / 3, 2 / 3, 7 / 9])
    assert (found.disagreement, found.share_seed_dependent) == pytest.approx((5 / 9, 2 / 3))
    assert [(s.sample, s.target) for s in found.most_seed_dependent] == [(1, "b"), (2, "b")]


def test_memory_grows_only_with_each_doubling_of_the_seeds():
    targets, generator = np.zeros((2000, 25), np.float32), np.random.default_rng(0)
    values = (generator.random(targets.shape, np.float32) for _ in range(255))
    tracemalloc.start()
    together(runs_of("numbers", targets, values))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 15 * targets.nbytes


@pytest.fixture
def read(tmp_path):
    def predictions(content, **metrics):
        if isinstance(content, str):
            (file := tmp_path / "p.csv").write_text(content)
        else:
            np.savez(file := tmp_path / "p.npz", **content)
        return read_predictions(file, "p", False, metrics)

    return predictions


P = np.array([[0.2, 0.8], [0.9, 0.1], [0.4, 0.6]])


@pytest.mark.parametrize(
    "content",
    [
        {"targets": [1, 0, 0], "probabilities": P},
        {"targets": [[1.0], [0], [0]], "probabilities": P[:, 1]},
        {"targets": [1, 0, 0], "logits": np.log(P) + 5},
        {"targets": [True, False, False], "logits": np.log(P[:, 1:] / P[:, :1])},
        {"targets": [1, 0, 0], "predictions": np.log(P)},
        {"targets": [1, 0, 0], "logits": P},
        {"targets": np.eye(2)[[1, 0, 0]], "probabilities": P},
        {"targets": ["no", "no", "yes"], "classes": ["no", "yes"], "ids": [9, 5, 2]}
        | {"probabilities": P[::-1]},
        "target,probability\nTrue,.8\nFalse,.1\nFalse,.6\n",
        "target,probability_no,probability_yes\nyes,.2,.8\nno,.9,.1\nno,.4,.6\n",
        "\ufeffID;Target;Probability\r\n7;0;0,1\r\n8;0;0,6\r\n3;1;0,8\r\n",
    ],
    ids=range(11),
)
def test_probabilities_in_every_usual_form(read, content):
    found = read(content)
    assert (found.kind, found.targets.tolist()) == ("probabilities", [1, 0, 0])
    np.testing.assert_allclose(found.values, P, atol=1e-6)


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (",target,prediction\n0,1.0,2\n1,2.0,2\n", "labels"),
        ("target,prediction\ncat,dog\ndog,dog\n", "labels"),
        ("target,prediction\n1,2.5\n7,2\n", "numbers"),
        ({"targets": [0.5, 2], "predictions": [[1.5], [2]]}, "numbers"),
    ],
)
def test_labels_and_numbers(read, content, kind):
    found = read(content)
    assert (found.kind, found.values.shape) == (kind, (2,))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"y": [1], "logits": P}, "needs `targets`.*it has y, logits"),
        ({"targets": np.array([{}]), "logits": P}, "plain arrays"),
        ({"targets": [1, 0], "logits": P}, "2 targets, 3 logits"),
        ({"targets": [1, 2, 1], "logits": P}, "target '2', which is none of its 2 classes"),
        ({"targets": [1, -1, 1], "logits": P[:, 0]}, "target '-1'"),
        ({"targets": [1, 0, 0], "probabilities": 2 * P}, "do not add up"),
        ({"targets": [1, 0, 0], "logits": P * np.nan}, "not finite"),
        ({"targets": [1, 0, 0], "predictions": P[:, 0]}, "whichever they are"),
        ({"targets": [1, 0, 0], "logits": P[:, 1]}, "all lie between 0 and 1"),
        ({"targets": [1, 0, 0], "logits": [1, 0, 1]}, "whole numbers"),
        ({"targets": [[1, 0], [0, 0], [1, 1]], "logits": P[:, None] * P[..., None]}, "second axis"),
        ("target,prediction\n1.5,nan\n2,1\n", "not finite"),
        ("target,prediction\n1.5,\n2,1\n3,4\n", "empty cell"),
        ("target,prediction\n", "a row per sample"),
        ("target,prediction\ncat,0\ndog,1\n", "names classes in two ways"),
    ],
    ids=range(15),
)
def test_a_file_that_is_unclear_is_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_the_runs_own_metrics_decide_between_two_readings(read):
    content = {"targets": [1, 0, 0], "logits": P[:, 1]}
    np.testing.assert_allclose(read(content, test_acc=66.7).values, P, atol=1e-6)
    assert read(content, accuracy=0.33).values.argmax(1).tolist() == [1, 1, 1]
    generator = np.random.default_rng(0)
    targets = generator.integers(0, 4, (20, 4))
    logits = generator.normal(size=(20, 4, 4)) + 2 * np.eye(4)[targets]
    expected = softmax(logits, -1)
    loss = -np.log(np.take_along_axis(expected, targets[..., None], -1)).mean()
    for saved in (logits, logits.transpose(0, 2, 1)):
        found = read({"targets": targets, "logits": saved}, loss=loss)
        np.testing.assert_allclose(found.values, expected, atol=1e-6)


def test_seeds_with_different_test_samples_are_not_combined(read):
    with pytest.raises(InputError, match="other samples"):
        together(read({"targets": each, "logits": P}) for each in ([1, 0, 0], [0, 1, 0]))

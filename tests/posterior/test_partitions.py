"""Summaries of partitions, against enumeration and the losses' own definitions."""

import numpy as np
import pytest
from sklearn.metrics import mutual_info_score

from numpyro_bnp.posterior.partitions.credible_ball import compute_credible_ball
from numpyro_bnp.posterior.partitions.labels import compute_similarity, find_most_probable
from numpyro_bnp.posterior.partitions.search import (
    compute_distances,
    find_inner_partition,
    find_point_partition,
)
from tests.oracle import set_partitions

both_losses = pytest.mark.parametrize("loss", ["vi", "binder"])


def sample_noisy_partitions(seed, truth, count, flips):
    """Move some rows at random, and rename the clusters of each draw."""
    rng, size = np.random.default_rng(seed), truth.max() + 2
    shape = count, len(truth)
    draws = np.where(rng.random(shape) < flips, rng.integers(size, size=shape), truth)
    return np.array([rng.permutation(size)[draw] for draw in draws], np.int16)


def test_summaries_ignore_the_labels():
    labels = np.array([[4, 0, 0, 0], [1, 2, 2, 2], [0, 0, 1, 1]])
    np.testing.assert_array_equal(find_point_partition(labels), [1, 0, 0, 0])
    np.testing.assert_allclose(
        compute_similarity(labels), (labels[:, :, None] == labels[:, None]).mean(0)
    )
    partitions, probabilities = find_most_probable(labels, 5)
    np.testing.assert_array_equal(partitions, [[1, 0, 0, 0], [0, 0, 1, 1]])
    np.testing.assert_allclose(probabilities, [2 / 3, 1 / 3])


def test_distances_follow_the_definitions():
    one, other = sample_noisy_partitions(0, np.arange(30) % 3, 2, 0.4)
    shared, *entropies = (mutual_info_score(*p) for p in [(one, other), (one, one), (other, other)])
    assert compute_distances(one[None], other, "vi") == pytest.approx(
        (sum(entropies) - 2 * shared) / np.log(2)
    )
    disagree = (one == one[:, None]) != (other == other[:, None])
    assert compute_distances(one[None], other, "binder") == pytest.approx(disagree.mean())


@both_losses
@pytest.mark.parametrize("seed", range(6))
def test_the_search_finds_the_best_of_all_partitions(loss, seed):
    labels = sample_noisy_partitions(seed, np.array([0, 0, 0, 1, 1, 2, 2]), 12, 0.1 * (seed + 2))
    max_count, best = max(len(set(draw)) for draw in labels), np.inf
    for blocks in (each for each in set_partitions(tuple(range(7))) if len(each) <= max_count):
        partition = np.array([[row in block for block in blocks] for row in range(7)]).argmax(1)
        best = min(best, compute_distances(labels, partition, loss).mean())
    assert compute_distances(
        labels, find_point_partition(labels, loss), loss
    ).mean() == pytest.approx(best)


@both_losses
def test_many_rows_give_a_partition_that_no_draw_has(loss):
    truth = np.repeat(np.arange(3), [60_000, 30_000, 10_000])
    np.testing.assert_array_equal(
        find_point_partition(sample_noisy_partitions(0, truth, 40, 0.1), loss), truth
    )


def test_an_inner_partition_divides_the_outer_one():
    labels, outer = (
        sample_noisy_partitions(1, np.repeat([0, 1, 2], [9, 6, 5]), 50, 0.1),
        np.repeat([0, 1], [15, 5]),
    )
    np.testing.assert_array_equal(
        find_inner_partition(labels, outer, "vi"), np.repeat([0, 1, 0], [9, 6, 5])
    )


def test_a_credible_ball_and_its_bounds():
    center, merged, split = [0, 0, 0, 1, 1, 1], [0] * 6, [0, 0, 0, 1, 1, 2]
    labels = np.array([center] * 14 + [merged] * 2 + [split] * 3 + [list(range(6))])
    ball = compute_credible_ball(labels, np.array(center), 0.95, "vi")
    assert ball.radius == pytest.approx(1)  # one bit tells the two halves apart
    np.testing.assert_array_equal(
        [ball.coarsest, ball.finest, ball.farthest], [merged, split, merged]
    )
    assert compute_credible_ball(labels, np.array(center), 0.5, "vi").radius == pytest.approx(0)


def test_bad_requests_are_rejected():
    with pytest.raises(ValueError, match=r"80\.0 GB.*partition\(\)"):
        compute_similarity(np.zeros((1, 100_000), np.int16))
    with pytest.raises(ValueError, match="'vi' or 'binder'"):
        find_point_partition(np.zeros((1, 3), int), "rand")


def test_covariate_clusters_nest_in_response_clusters(crash_edp):
    assert (crash_edp.similarity("covariate") <= crash_edp.similarity()).all()
    assert (crash_edp.num_clusters("covariate") >= crash_edp.num_clusters()).all()
    nested = crash_edp.nested_partition()
    assert list(nested) == ["response", "covariate"]
    np.testing.assert_array_equal(nested["response"], crash_edp.partition())
    with pytest.raises(ValueError, match="level"):
        crash_edp.partition("inner")

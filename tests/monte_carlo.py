"""Comparisons whose tolerance is the Monte Carlo error."""

import numpy as np

# With 40 batches or more, a right sampler exceeds this about once in 100,000 comparisons.
MAX_Z = 5.0
NUM_BATCHES = 40


def compute_batch_means(draws):
    """Cut the first axis into batches, which are long enough to be nearly independent."""
    return np.stack([batch.mean(0) for batch in np.array_split(np.asarray(draws), NUM_BATCHES)])


def compute_standard_error(batches):
    return batches.std(0, ddof=1) / np.sqrt(len(batches))


def compute_max_z(draws, expected, expected_error=0.0):
    batches = compute_batch_means(draws)
    error = np.hypot(compute_standard_error(batches), expected_error)
    return np.max(np.abs(batches.mean(0) - expected) / (error + 1e-9))


def assert_mean(draws, expected, resolution, expected_error=0.0):
    """`resolution` bounds the standard error, so that a chain cannot pass by being noisy."""
    np.testing.assert_array_less(compute_standard_error(compute_batch_means(draws)), resolution)
    z = compute_max_z(draws, expected, expected_error)
    assert z < MAX_Z, f"off by {z:.1f} standard errors"


def assert_same_mean(draws, others, resolution):
    batches = compute_batch_means(others)
    assert_mean(draws, batches.mean(0), resolution, compute_standard_error(batches))

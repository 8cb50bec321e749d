"""The latent-variable sampler of the thesis (6.3, 6.4), in plain NumPy and raw units.

No update evaluates a normalized weight. Each row has a label d, and k further labels D whose
factors 1 - K stand for that sum. Sticks are broken until less than 1e-7 is left, however many.
The kernels' truncated conditionals are sampled by proposing from the untruncated ones.
"""

import numpy as np

# The first covariate is binary and the second continuous.
X = np.array([[0, 0.2], [1, 0.6], [0, 1.1], [1, 1.7], [0, 2.1], [1, 2.4], [1, 3.0], [0, 3.6]])
Y = np.array([1.1, 1.9, 1.0, 2.4, -0.6, 2.6, 0.9, -1.2])
NEW_X, NEW_Y = np.array([[0, 0.5], [1, 2.0], [0, 3.2], [1, 3.2]]), np.array([1.0, 2.4, -1.0, 1.0])

COEF_MEAN, COEF_PRECISION, SHAPE, RATE = np.array([1.0, 0, 0]), np.diag([0.2, 1, 1.5]), 2.5, 0.2
CENTER, CENTER_PRECISION, KERNEL_SHAPE, KERNEL_RATE, LEVELS = 2.0, 1.0, 4.0, 5.0, 2.0
STICKS = 1.5, 1.0
SLICE = 0.4  # xi

_NEGLIGIBLE = 1e-7


def _design(x):
    return np.column_stack([np.ones(len(x)), x])


def _kernels(x, probability, center, precision):
    of_level = np.where(x[:, :1] == 1, probability, 1 - probability)
    return of_level * np.exp(-precision * (x[:, 1:] - center) ** 2 / 2)


def _compute_likelihoods(x, y, coef, scale):
    return (
        np.exp(-(((y[:, None] - _design(x) @ coef.T) / scale) ** 2) / 2)
        / scale
        / (2 * np.pi) ** 0.5
    )


def _weights(sticks):
    return sticks * np.append(1, np.cumprod(1 - sticks)[:-1])


def _regressions(rng, membership_mask):
    design = _design(X)
    precision = COEF_PRECISION + np.einsum("ij,ia,ib->jab", membership_mask, design, design)
    linear = COEF_PRECISION @ COEF_MEAN + membership_mask.T @ (design * Y[:, None])
    covariance = np.linalg.inv(precision)
    mean = np.einsum("jab,jb->ja", covariance, linear)
    squares = (
        Y**2 @ membership_mask + COEF_MEAN @ COEF_PRECISION @ COEF_MEAN - (mean * linear).sum(1)
    )
    scale = np.sqrt((RATE + squares / 2) / rng.gamma(SHAPE + membership_mask.sum(0) / 2))
    noise = np.einsum("jab,jb->ja", np.linalg.cholesky(covariance), rng.normal(size=mean.shape))
    return mean + scale[:, None] * noise, scale


def _kernels_given_labels(rng, membership_mask, failures, probability, center, precision):
    def log_factors(*kernel):
        return (failures * np.log1p(-_kernels(X, *kernel))).sum(0)

    counts, size = membership_mask.sum(0), len(center)
    count = CENTER_PRECISION + counts
    mean = (CENTER_PRECISION * CENTER + X[:, 1] @ membership_mask) / count
    new_probability = rng.beta(
        LEVELS + X[:, 0] @ membership_mask, LEVELS + (1 - X[:, 0]) @ membership_mask
    )
    new_center = rng.normal(mean, (precision * count) ** -0.5)
    gain = log_factors(new_probability, new_center, precision) - log_factors(
        probability, center, precision
    )
    accept = np.log(rng.random(size)) < gain
    probability, center = (
        np.where(accept, new_probability, probability),
        np.where(accept, new_center, center),
    )

    squares = (membership_mask * (X[:, 1:] - center) ** 2).sum()
    squares += CENTER_PRECISION * ((center - CENTER) ** 2).sum()
    proposal = rng.gamma(KERNEL_SHAPE + size / 2) / (KERNEL_RATE + squares / 2)
    gain = (
        log_factors(probability, center, proposal) - log_factors(probability, center, precision)
    ).sum()
    return probability, center, proposal if np.log(rng.random()) < gain else precision


def _extended(rng, sticks, probability, center, precision, minimum):
    """Add prior draws until there are `minimum`, and the unbroken weight is negligible."""
    while len(sticks) < minimum or np.prod(1 - sticks) > _NEGLIGIBLE:
        sticks = np.append(sticks, rng.beta(*STICKS, 16))
        probability = np.append(probability, rng.beta(LEVELS, LEVELS, 16))
        center = np.append(center, rng.normal(CENTER, (precision * CENTER_PRECISION) ** -0.5, 16))
    return sticks, probability, center


def run(num_sweeps, seed=0):
    """Return each sweep's labels, and its density of NEW_Y at NEW_X."""
    rng, labels = np.random.default_rng(seed), np.zeros(len(Y), int)
    sticks, probability, center, precision = np.zeros(0), np.zeros(0), np.zeros(0), 1.0
    retained_labels, densities = [], []
    for _ in range(num_sweeps):
        reach = labels + rng.exponential(1 / SLICE, len(Y))
        sticks, probability, center = _extended(
            rng, sticks, probability, center, precision, reach.max() + 1
        )
        indices, weights = np.arange(len(sticks)), _weights(sticks)
        coef, scale = _regressions(rng, 1.0 * (labels[:, None] == indices))
        kernels = _kernels(X, probability, center, precision)

        terms = weights * np.exp(SLICE * indices) * kernels * (indices <= reach[:, None])
        terms *= _compute_likelihoods(X, Y, coef, scale)
        labels = (terms.cumsum(1) < rng.random((len(Y), 1)) * terms.sum(1, keepdims=True)).sum(1)
        local = weights * _kernels(NEW_X, probability, center, precision)
        fits = _compute_likelihoods(NEW_X, NEW_Y, coef, scale)
        retained_labels.append(labels)
        densities.append((local * fits).sum(1) / local.sum(1))

        # Given the rest, k is geometric, and each D picks j in proportion to w_j (1 - K).
        failing = weights * (1 - kernels)
        total = failing.sum(1)
        failures = rng.multinomial(rng.geometric(1 - total) - 1, failing / total[:, None])
        membership_mask = 1.0 * (labels[:, None] == indices)
        counts = (membership_mask + failures).sum(0)
        used = np.flatnonzero(counts)[-1] + 1
        sticks = rng.beta(STICKS[0] + counts, STICKS[1] + counts.sum() - counts.cumsum())[:used]
        probability, center, precision = _kernels_given_labels(
            rng,
            membership_mask[:, :used],
            failures[:, :used],
            probability[:used],
            center[:used],
            precision,
        )
    return np.array(retained_labels), np.array(densities)

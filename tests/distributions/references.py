"""Reference distributions in NumPy and SciPy, which share no code with the package.

A continuous reference maps draws to their log density and to independent uniforms. A discrete one
maps a single value to its probability, built a row at a time.
"""

import itertools
import math

import numpy as np
from scipy import special, stats


def _remaining(weights):
    return np.cumsum(weights[..., ::-1], -1)[..., ::-1]


def beta_sticks(weights, first_shape, second_shape):
    remaining = _remaining(weights)[..., :-1]
    sticks, distribution = weights[..., :-1] / remaining, stats.beta(first_shape, second_shape)
    # A stick near 1 is known better by what it leaves.
    components = _remaining(weights)[..., 1:] / remaining
    logs = np.where(
        sticks < 0.5,
        distribution.logpdf(sticks),
        stats.beta.logpdf(components, second_shape, first_shape),
    )
    return (logs - np.log(remaining)).sum(-1), distribution.cdf(sticks)


def dirichlet(weights, concentration):
    _, uniforms = beta_sticks(weights, concentration[:-1], _remaining(concentration)[1:])
    return stats.dirichlet(concentration).logpdf(weights.T), uniforms


def in_logs(reference):
    """The same distribution for log-weights, with its density in log-ratios."""

    def transformed(log_weights, *parameters):
        axes = tuple(range(1, log_weights.ndim))
        log_weights = special.log_softmax(log_weights, axes)
        density, uniforms = reference(np.exp(log_weights), *parameters)
        return density + log_weights.sum(axes), uniforms

    return transformed


def _two_levels(table, outer, inner_of_row):
    table = table / table.sum((1, 2), keepdims=True)
    totals = table.sum(-1)
    parts = [outer(totals)]
    parts += [inner_of_row(table[:, k] / totals[:, [k]], k) for k in range(table.shape[1])]
    densities, uniforms = zip(*parts, strict=True)
    return sum(densities) - (table.shape[2] - 1) * np.log(totals).sum(-1), np.hstack(uniforms)


def square_breaking(table, outer, inner):
    return _two_levels(
        table, lambda w: beta_sticks(w, 1, outer), lambda w, k: beta_sticks(w, 1, inner[k])
    )


def enriched_dirichlet(table, outer, inner):
    return _two_levels(table, lambda w: dirichlet(w, outer), lambda w, k: dirichlet(w, inner[k]))


def normal_inverse_gamma(value, loc, precision, concentration, rate):
    variance, noise = value[:, -1], stats.invgamma(concentration, scale=rate)
    precision = (precision + precision.T) / 2
    scaled = (value[:, :-1] - loc) / np.sqrt(variance)[:, None]
    normal = stats.multivariate_normal(cov=np.linalg.inv(precision)).logpdf(scaled)
    uniforms = np.c_[stats.norm.cdf(scaled @ np.linalg.cholesky(precision)), noise.cdf(variance)]
    return noise.logpdf(variance) + normal - len(loc) / 2 * np.log(variance), uniforms


def normal_inverse_wishart(value, loc, precision, df, scale):
    covariance, scale = value[:, 1:], (scale + scale.T) / 2
    factor, root = np.linalg.cholesky(covariance / precision), np.linalg.cholesky(scale)
    whitened = np.linalg.solve(factor, (value[:, 0] - loc)[..., None])[..., 0]
    normal = stats.norm.logpdf(whitened).sum(-1) - np.linalg.slogdet(factor)[1]
    bartlett = np.linalg.cholesky(root.T @ np.linalg.inv(covariance) @ root)
    uniforms = np.c_[
        stats.norm.cdf(np.c_[whitened, bartlett[:, *np.tril_indices(len(loc), -1)]]),
        stats.chi(df - np.arange(len(loc))).cdf(np.diagonal(bartlett, 0, 1, 2)),
    ]
    return normal + stats.invwishart(df, scale).logpdf(covariance.T), uniforms


def restaurant(labels, concentration, discount=0.0):
    sizes, probability = [], 1.0
    for row, label in enumerate(labels):
        if not 0 <= label <= len(sizes):
            return 0.0
        if label == len(sizes):
            probability *= (concentration + discount * len(sizes)) / (concentration + row)
            sizes.append(1)
        else:
            probability *= (sizes[label] - discount) / (concentration + row)
            sizes[label] += 1
    return probability


def nested_restaurant(pairs, concentration, inner_concentration):
    outer, inner = pairs.T
    probability = restaurant(outer, concentration)
    return probability and probability * math.prod(
        restaurant(inner[outer == k], inner_concentration[k]) for k in set(outer)
    )


def shuffled_tables(labels, concentration):
    """Seat the rows, shuffle the tables, and lay them end to end."""
    total = 0.0
    for seating in itertools.product(*(range(row + 1) for row in range(len(labels)))):
        orders = list(itertools.permutations(np.bincount(seating)))
        runs = [np.repeat(np.arange(len(sizes)), sizes) for sizes in orders]
        total += restaurant(seating, concentration) * (runs == labels).all(1).mean()
    return total


def enriched_urn(pairs, outer, inner):
    outer, inner, probability = outer.copy(), inner.copy(), 1.0
    for row, column in pairs:
        if row >= inner.shape[0] or column >= inner.shape[1]:
            return 0.0
        probability *= outer[row] / outer.sum() * inner[row, column] / inner[row].sum()
        outer[row] += 1
        inner[row, column] += 1
    return probability


def weighted_label(label, weights):
    return weights[label] / weights.sum() if label < len(weights) else 0.0


def stick_label(label, sticks):
    sticks = np.append(sticks, 1.0)
    return sticks[label] * np.prod(1 - sticks[:label]) if label < len(sticks) else 0.0

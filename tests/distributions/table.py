"""Every public distribution, with its reference distribution and parameters."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import numpyro.distributions as dist
from scipy import special, stats

from numpyro_bnp.distributions import labels, partitions
from numpyro_bnp.distributions.enriched_dirichlet import EnrichedDirichlet, EnrichedPolyaUrn
from numpyro_bnp.distributions.generalized_dirichlet import GeneralizedDirichlet
from numpyro_bnp.distributions.normal_inverse_gamma import NormalInverseGamma
from numpyro_bnp.distributions.normal_inverse_wishart import NormalInverseWishart
from numpyro_bnp.distributions.square_breaking import SquareBreakingLogWeights
from numpyro_bnp.distributions.sticks import StickBreakingLogWeights
from tests.distributions import references as ref

INF = np.inf
EXTREMES = [1e-4, 50.0]
MATRICES = [[[2.0, 0.6], [0.6, 1.0]], [[0.5, -0.3], [-0.3, 3.0]]]
TABLES = [[[1.0, 2.0, 1.5], [3.0, 0.8, 1.0]], [[2.0, 2.0, 4.0], [1.0, 5.0, 1.2]]]


@dataclass(frozen=True, eq=False)
class Case:
    """Each parameter's first axis is a batch of two; `awkward` has the shapes of `parameters`."""

    name: str
    build: Callable
    reference: Callable
    event_shape: tuple
    parameters: tuple
    awkward: tuple
    candidates: np.ndarray | None = (
        None  # of a discrete distribution: its support, and values outside
    )

    def arrays(self, which="parameters"):
        return [np.array(values, float) for values in getattr(self, which)]

    def member(self, index):
        return [values[index] for values in self.arrays()]


def _extremes(*shape):
    return [np.full(shape, value) for value in EXTREMES]


def _grid(*sizes):
    return np.array(list(itertools.product(*map(range, sizes))))


CONTINUOUS = [
    Case(
        "dirichlet_process",
        lambda concentration: StickBreakingLogWeights(concentration, 4),
        ref.in_logs(lambda w, concentration: ref.beta_sticks(w, 1, concentration)),
        (4,),
        ([0.7, 3.0],),
        (EXTREMES,),
    ),
    Case(
        "pitman_yor",
        lambda concentration, discount: StickBreakingLogWeights(concentration, 4, discount),
        ref.in_logs(lambda w, c, d: ref.beta_sticks(w, 1 - d, c + d * np.arange(1, 4))),
        (4,),
        ([0.7, 3.0], [0.3, 0.1]),
        (EXTREMES, [0.0, 0.999]),
    ),
    Case(
        "beta_sticks",
        StickBreakingLogWeights.from_betas,
        ref.in_logs(ref.beta_sticks),
        (3,),
        ([[0.6, 2.0], [30.0, 1.0]], [[1.5, 0.8], [12.0, 9.0]]),
        (_extremes(2), [EXTREMES, EXTREMES]),
    ),
    Case(
        "hierarchical",
        StickBreakingLogWeights.hierarchical,
        ref.in_logs(lambda w, c, base: ref.dirichlet(w, c * special.softmax(base))),
        (4,),
        ([5.0, 20.0], np.log([[0.4, 0.3, 0.1, 0.2], [0.1, 0.1, 0.5, 0.3]])),
        (EXTREMES, [[0, -27, -1e4, -2e4], [-INF, 0, -40, -INF]]),
    ),
    Case(
        "square_breaking",
        lambda outer, inner: SquareBreakingLogWeights(outer, inner, (2, 3)),
        ref.in_logs(ref.square_breaking),
        (2, 3),
        ([0.9, 2.0], [[1.0, 4.0], [2.5, 0.8]]),
        (EXTREMES, [EXTREMES, EXTREMES]),
    ),
    Case(
        "generalized_dirichlet",
        GeneralizedDirichlet,
        ref.beta_sticks,
        (3,),
        ([[1.2, 2.0], [30.0, 1.0]], [[2.5, 1.8], [12.0, 9.0]]),
        (_extremes(2), [EXTREMES, EXTREMES]),
    ),
    Case(
        "enriched_dirichlet",
        EnrichedDirichlet,
        ref.enriched_dirichlet,
        (2, 3),
        ([[2.0, 3.0], [6.0, 2.5]], np.add(TABLES, 0.5)),
        (_extremes(2), [_extremes(3), _extremes(3)]),
    ),
    Case(
        "normal_inverse_gamma",
        NormalInverseGamma,
        ref.normal_inverse_gamma,
        (3,),
        ([[1.0, -2.0], [0.0, 0.5]], MATRICES, [9.0, 14.0], [6.0, 9.0]),
        ([[1e-8, 0], [1e12, 0]], MATRICES, EXTREMES, [1e-16, 1e24]),
    ),
    Case(
        "normal_inverse_wishart",
        NormalInverseWishart,
        ref.normal_inverse_wishart,
        (3, 2),
        ([[1.0, -2.0], [0.0, 0.5]], [0.5, 3.0], [18.0, 25.0], np.multiply(MATRICES, 8)),
        (
            [[1e-8, 0], [1e12, 0]],
            EXTREMES,
            [4.0, 50.0],
            np.multiply(MATRICES, [[[1e-16]], [[1e24]]]),
        ),
    ),
]

_SEATINGS = _grid(2, 3, 4, 4)
_LOG_WEIGHTS = np.log([[0.5, 0.2, 0.3], [0.1, 0.3, 0.6]])

DISCRETE = [
    Case(
        "restaurant",
        lambda concentration, d: partitions.ChineseRestaurantProcess(concentration, 5, d),
        ref.restaurant,
        (5,),
        ([1.5, 0.7], [0.01, 0.4]),
        (EXTREMES, [0.0, 0.999]),
        _grid(2, 3, 4, 5, 6),
    ),
    Case(
        "nested_restaurant",
        lambda outer, inner: partitions.NestedChineseRestaurantProcess(outer, inner, 4),
        ref.nested_restaurant,
        (4, 2),
        ([1.5, 0.7], [[0.8, 2.0, 1.0, 3.0], [2.0, 0.6, 1.0, 1.0]]),
        (EXTREMES, [EXTREMES * 2, EXTREMES[::-1] * 2]),
        np.array([np.c_[outer, inner] for outer in _SEATINGS[:48] for inner in _SEATINGS]),
    ),
    Case(
        "ordered_partition",
        lambda concentration: partitions.OrderedPartition(concentration, 4),
        ref.shuffled_tables,
        (4,),
        ([1.5, 0.7],),
        (EXTREMES,),
        _SEATINGS,
    ),
    Case(
        "enriched_urn",
        lambda outer, inner: EnrichedPolyaUrn(outer, inner, 3),
        ref.enriched_urn,
        (3, 2),
        ([[2.0, 3.0], [1.2, 0.9]], TABLES),
        (_extremes(2), [_extremes(3), _extremes(3)]),
        _grid(3, 4, 2, 3, 2, 3).reshape(-1, 3, 2),
    ),
    Case(
        "normal_kernels",
        lambda log_weights, loc, x: labels.NormalizedWeightsLabels(
            log_weights, dist.Normal(loc).to_event(1), x
        ),
        lambda label, log_weights, loc, x: ref.weighted_label(
            label, np.exp(log_weights) * stats.norm.pdf(x, loc).prod(-1)
        ),
        (),
        (_LOG_WEIGHTS, np.transpose(TABLES, (0, 2, 1)) / 2, [[0.5, 1.0], [1.5, 1.0]]),
        ([[-INF, 0, -INF], [0, -1e4, -2e4]], np.zeros((2, 3, 2)), [[0, 0], [1e6, -1e6]]),
        np.arange(4),
    ),
    Case(
        "box_kernels",
        lambda log_weights, radius, x: labels.NormalizedWeightsLabels(
            log_weights, dist.Uniform(-radius, radius), x
        ),
        lambda label, log_weights, radius, x: ref.weighted_label(
            label, np.exp(log_weights) * stats.uniform.pdf(x, -radius, 2 * radius)
        ),
        (),
        (_LOG_WEIGHTS, [[1.0, 2.0, 3.0], [3.0, 1.0, 0.5]], [0.5, -0.2]),
        (_LOG_WEIGHTS, [[1.0, 2.0, 3.0], [3.0, 1.0, 0.5]], [1.5, 10.0]),
        np.arange(4),
    ),
    Case(
        "logit_sticks",
        labels.LogitStickLabels,
        lambda label, scores: ref.stick_label(label, special.expit(scores)),
        (),
        ([[-0.5, 1.0], [0.7, -1.5]],),
        ([[-INF, INF], [1e6, -1e6]],),
        np.arange(4),
    ),
    Case(
        "probit_sticks",
        labels.ProbitStickLabels,
        lambda label, scores: ref.stick_label(label, special.ndtr(scores)),
        (),
        ([[-0.5, 1.0], [0.7, -1.5]],),
        ([[-INF, INF], [1e6, -60]],),
        np.arange(4),
    ),
    Case(
        "kernel_sticks",
        labels.KernelStickLabels,
        lambda label, log_weights, log_kernel: ref.stick_label(
            label,
            np.exp(log_weights[:2] + log_kernel) / np.cumsum(np.exp(log_weights)[::-1])[:0:-1],
        ),
        (),
        (_LOG_WEIGHTS, [[-0.5, -0.1], [-0.2, -1.0]]),
        ([[0, -1e4, -2e4], [0, -INF, -INF]], [[0, -INF], [-INF, 0]]),
        np.arange(4),
    ),
]

import numpy as np
import numpyro.distributions as dist
import pytest

from numpyro_bnp.distributions import cluster_counts, labels, partitions
from numpyro_bnp.distributions.enriched_dirichlet import EnrichedDirichlet
from numpyro_bnp.distributions.enriched_process import EnrichedDirichletProcess
from numpyro_bnp.distributions.generalized_dirichlet import GeneralizedDirichlet
from numpyro_bnp.distributions.normal_inverse_gamma import NormalInverseGamma
from numpyro_bnp.distributions.normal_inverse_wishart import NormalInverseWishart
from numpyro_bnp.distributions.square_breaking import SquareBreakingLogWeights
from numpyro_bnp.distributions.sticks import StickBreakingLogWeights

TWO, NORMAL = np.ones(2), dist.Normal()

MISTAKES = {
    "invalid concentration": lambda: StickBreakingLogWeights(-1.0, 5),
    "truncation must be at least 1": lambda: StickBreakingLogWeights(1.0, 0),
    "truncation .* integer": lambda: StickBreakingLogWeights(1.0, 2.5),
    "discount must be": lambda: StickBreakingLogWeights(1.0, 5, discount=1.0),
    "last axis of sticks": lambda: StickBreakingLogWeights.from_betas(1.0, 1.0),
    "concentration must be positive": lambda: StickBreakingLogWeights.hierarchical(0.0, TWO),
    "truncation must be a pair": lambda: SquareBreakingLogWeights(1.0, 1.0, 5),
    r"inner_concentration .* \(..., 3\)": lambda: SquareBreakingLogWeights(1.0, TWO, (3, 2)),
    "counts must not be negative": lambda: GeneralizedDirichlet([1], [1]).posterior(-TWO),
    r"inner_concentration .* \(..., 2, any\)": lambda: EnrichedDirichlet(TWO, TWO),
    "num_rows must be at least 1": lambda: partitions.OrderedPartition(1.0, 0),
    "number of components, 2": lambda: labels.NormalizedWeightsLabels(TWO, NORMAL, 0.0),
    "kernel must be a NumPyro": lambda: labels.NormalizedWeightsLabels(TWO, np.exp, 0.0),
    "log_kernel must be at most 0": lambda: labels.KernelStickLabels(TWO, 1.0),
    "precision must be symmetric": lambda: NormalInverseGamma(TWO, np.tri(2)),
    "give precision or": lambda: NormalInverseGamma(TWO),
    "must exceed d - 1 = 1": lambda: NormalInverseWishart(TWO, 1.0, 0.5, 1.0),
    "inner_base must be a NumPyro": lambda: EnrichedDirichletProcess(1.0, NORMAL, 1.0, 0.0),
    "base has batch shape": lambda: EnrichedDirichletProcess(1.0, dist.Normal(TWO), 1.0, NORMAL),
    "same number of draws": lambda: EnrichedDirichletProcess(1, NORMAL, 1, NORMAL).posterior(
        TWO, [1.0]
    ),
    "finite ends": lambda: EnrichedDirichletProcess(1, dist.Poisson(1.0), 1, NORMAL).mean(),
    "one Gamma distribution": lambda: cluster_counts.num_clusters_pmf(5, NORMAL),
    "above 1 and below 5": lambda: cluster_counts.concentration_prior(5, 5),
    "error must be between": lambda: cluster_counts.required_truncation(5, 1.0, error=0),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises((TypeError, ValueError), match=message):
        MISTAKES[message]()

"""Bayesian nonparametric regression with Dirichlet-process mixtures, on NumPyro and JAX."""

from numpyro_bnp import datasets, plots
from numpyro_bnp._version import __version__ as __version__
from numpyro_bnp.comparison.compare import Comparison, compare
from numpyro_bnp.comparison.stacking import StackedPrediction
from numpyro_bnp.distributions.cluster_counts import (
    concentration_prior,
    expected_num_clusters,
    num_clusters_pmf,
    required_truncation,
)
from numpyro_bnp.distributions.enriched_dirichlet import EnrichedDirichlet, EnrichedPolyaUrn
from numpyro_bnp.distributions.enriched_process import EnrichedDirichletProcess
from numpyro_bnp.distributions.generalized_dirichlet import GeneralizedDirichlet
from numpyro_bnp.distributions.labels import (
    KernelStickLabels,
    LogitStickLabels,
    NormalizedWeightsLabels,
    ProbitStickLabels,
    StickLabels,
)
from numpyro_bnp.distributions.normal_inverse_gamma import NormalInverseGamma
from numpyro_bnp.distributions.normal_inverse_wishart import NormalInverseWishart
from numpyro_bnp.distributions.partitions import (
    ChineseRestaurantProcess,
    NestedChineseRestaurantProcess,
    OrderedPartition,
)
from numpyro_bnp.distributions.square_breaking import SquareBreakingLogWeights
from numpyro_bnp.distributions.sticks import StickBreakingLogWeights
from numpyro_bnp.families.counts import NegativeBinomial, Poisson
from numpyro_bnp.families.covariates import DiagonalGaussian, FullGaussian
from numpyro_bnp.families.custom import CustomFamily
from numpyro_bnp.families.gamma import Gamma
from numpyro_bnp.families.gaussian import Gaussian
from numpyro_bnp.families.mixed import MixedKernel
from numpyro_bnp.families.multinomial import Multinomial
from numpyro_bnp.families.multivariate import MultivariateGaussian
from numpyro_bnp.families.probit import OrdinalProbit, Probit
from numpyro_bnp.families.student_t import StudentT
from numpyro_bnp.families.transformed import LogitNormal, LogNormal
from numpyro_bnp.fitting import fit, load
from numpyro_bnp.infer.convergence_warnings import ConvergenceWarning
from numpyro_bnp.infer.kernel import PartitionGibbs, TruncationWarning
from numpyro_bnp.models.edp import EDPMixture
from numpyro_bnp.models.grouped import GroupedEDP
from numpyro_bnp.models.joint_dp import JointDPMixture
from numpyro_bnp.models.linked_sticks import LogitStickBreaking, ProbitStickBreaking
from numpyro_bnp.models.located_sticks import KernelStickBreaking, OrderBasedDDP
from numpyro_bnp.models.normalized_weights import NormalizedWeights
from numpyro_bnp.models.restricted import RestrictedDPMixture
from numpyro_bnp.models.single_weights import SingleWeightsDDP
from numpyro_bnp.posterior.prediction.classes import ClassPrediction
from numpyro_bnp.posterior.prediction.multivariate import MultivariatePrediction
from numpyro_bnp.posterior.prediction.univariate import Prediction
from numpyro_bnp.results.conditional import ConditionalFit
from numpyro_bnp.results.fit import Fit
from numpyro_bnp.results.grouped import GroupedFit
from numpyro_bnp.results.mcmc import MCMCFit, from_mcmc, to_arviz
from numpyro_bnp.results.restricted import RestrictedFit
from numpyro_bnp.samplers.numpyro_model.kernel import StructureWarning
from numpyro_bnp.storage.checkpoints import CheckpointWarning

__all__ = [
    "CheckpointWarning",
    "ChineseRestaurantProcess",
    "ClassPrediction",
    "Comparison",
    "ConditionalFit",
    "ConvergenceWarning",
    "CustomFamily",
    "DiagonalGaussian",
    "EDPMixture",
    "EnrichedDirichlet",
    "EnrichedDirichletProcess",
    "EnrichedPolyaUrn",
    "Fit",
    "FullGaussian",
    "Gamma",
    "Gaussian",
    "GeneralizedDirichlet",
    "GroupedEDP",
    "GroupedFit",
    "JointDPMixture",
    "KernelStickBreaking",
    "KernelStickLabels",
    "LogNormal",
    "LogitNormal",
    "LogitStickBreaking",
    "LogitStickLabels",
    "MCMCFit",
    "MixedKernel",
    "Multinomial",
    "MultivariateGaussian",
    "MultivariatePrediction",
    "NegativeBinomial",
    "NestedChineseRestaurantProcess",
    "NormalInverseGamma",
    "NormalInverseWishart",
    "NormalizedWeights",
    "NormalizedWeightsLabels",
    "OrderBasedDDP",
    "OrderedPartition",
    "OrdinalProbit",
    "PartitionGibbs",
    "Poisson",
    "Prediction",
    "Probit",
    "ProbitStickBreaking",
    "ProbitStickLabels",
    "RestrictedDPMixture",
    "RestrictedFit",
    "SingleWeightsDDP",
    "SquareBreakingLogWeights",
    "StackedPrediction",
    "StickBreakingLogWeights",
    "StickLabels",
    "StructureWarning",
    "StudentT",
    "TruncationWarning",
    "compare",
    "concentration_prior",
    "datasets",
    "expected_num_clusters",
    "fit",
    "from_mcmc",
    "load",
    "num_clusters_pmf",
    "plots",
    "required_truncation",
    "to_arviz",
]

"""The bundled example and the simulated problems."""

from numpyro_bnp.datasets.bundled import mcycle
from numpyro_bnp.datasets.conditional import SimulatedProblem, problem
from numpyro_bnp.datasets.simulated import enriched_toy

__all__ = ["SimulatedProblem", "enriched_toy", "mcycle", "problem"]

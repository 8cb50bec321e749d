"""The model that `fit` uses if it is given none. docs/choosing.md has the evidence."""

import numpy as np

from numpyro_bnp.data.training import TrainingSet
from numpyro_bnp.families.family import Family
from numpyro_bnp.models.built_in import BuiltInModel
from numpyro_bnp.models.edp import EDPMixture
from numpyro_bnp.models.normalized_weights import NormalizedWeights

_MAX_ROWS = 5000
_MAX_CONTINUOUS, _MAX_COLUMNS = 8, 20
_CONCENTRATION = 0.5  # splines need fewer components than linear regressions do


def choose_default_model(family: Family | None, training: TrainingSet) -> BuiltInModel:
    """Return `NormalizedWeights` with splines within the size limits, or else `EDPMixture`.

    The splines predict best, but need complete covariates and a conjugate family.
    """
    general = EDPMixture(family=family)
    num_rows, width = training.x.shape
    if num_rows > _MAX_ROWS or width > _MAX_COLUMNS or np.isnan(training.x).any():
        return general
    num_continuous = sum(len(np.unique(column)) > 2 for column in training.x.T)
    if general.resolve_family(training).is_generic or not 1 <= num_continuous <= _MAX_CONTINUOUS:
        return general
    return NormalizedWeights(family=family, basis="spline", concentration=_CONCENTRATION)

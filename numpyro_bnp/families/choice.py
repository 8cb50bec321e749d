"""The default family for a response, and validation of `exposure` and `censoring`."""

import numpy as np

from numpyro_bnp.data.training import TrainingSet
from numpyro_bnp.families.family import Family
from numpyro_bnp.families.gaussian import Gaussian
from numpyro_bnp.families.multinomial import Multinomial
from numpyro_bnp.families.probit import OrdinalProbit, Probit
from numpyro_bnp.families.transformed import LogNormal


def _has_survival_times(training: TrainingSet) -> bool:
    """Return whether y is positive and right-censored. A time of 0 raises ValueError."""
    if training.bounds is None:
        return False
    low, high = training.bounds.T
    if not np.isposinf(high).any() or (high < 0).any() or (np.isfinite(low) & (low < 0)).any():
        return False
    if (np.isneginf(low) & (high == 0)).any():  # censored at 0, as in a Tobit model
        return False
    training.raise_if_invalid_responses(
        training.y == 0,
        "right-censored times default to LogNormal, so they must be positive. Replace each 0 by a "
        "small time or an interval, or give family=bnp.Gaussian() if y is not a time",
    )
    return True


def choose_default_family(training: TrainingSet) -> Family:
    if training.classes is None:
        return LogNormal() if _has_survival_times(training) else Gaussian()
    if len(training.classes.labels) == 2:
        return Probit()
    return OrdinalProbit() if training.classes.ordered else Multinomial()


def check_extras(family: Family, has_exposure: bool, has_censoring: bool) -> None:
    if has_exposure and not family.takes_exposure:
        raise ValueError(
            f"the {family.name} family takes no exposure; "
            "give family=bnp.Poisson() or bnp.NegativeBinomial()"
        )
    if has_censoring and not family.takes_censoring:
        raise ValueError(
            f"the {family.name} family takes no censoring; "
            "Gaussian, StudentT, LogNormal and LogitNormal do"
        )

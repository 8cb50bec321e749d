"""A table with a response for every family. Each has one line below x = 0 and another above."""

from typing import NamedTuple

import numpy as np
import numpyro.distributions as dist
import pandas as pd
from scipy.special import expit

import numpyro_bnp as bnp

GRADES = ["low", "mid", "high"]


def simulate_table(size, seed):
    rng = np.random.default_rng(seed)
    x, noise = rng.uniform(-2, 2, size), rng.normal(size=size)
    line, years = 1.5 - 1.5 * np.abs(x), rng.uniform(0.5, 2, size)
    real, limit = line + 0.3 * noise, rng.normal(0.7, 0.7, size)
    utilities = np.outer(line, [-2, 0, 2]) + rng.gumbel(size=(size, 3))
    return pd.DataFrame(
        {
            "x": x,
            "site": rng.choice(["north", "east", "west"], size),
            "line": line,
            "real": real,
            "second": -100 * (line + 0.2 * noise + 0.2 * rng.normal(size=size)),
            "heavy": line + 0.2 * rng.standard_t(3, size),
            "positive": np.exp(real),
            "share": 100 * expit(real),
            "ill": np.where(2 * line + noise > 0, "yes", "no"),
            "grade": pd.cut(2 * line + noise, [-np.inf, -1, 1, np.inf], labels=GRADES),
            "brand": np.array(["a", "b", "c"])[utilities.argmax(1)],
            "years": years,
            "count": rng.poisson(years * np.exp(1 + line)),
            "spread": rng.poisson(np.exp(2 + line) * rng.gamma(4, 1 / 4, size)),
            "time": np.exp(np.minimum(real, limit)),
            "alive": real > limit,
            "floor": np.floor(2 * real) / 2,
            "ceiling": np.floor(2 * real) / 2 + 0.5,
        }
    )


def build_gumbel_family(width):
    return bnp.CustomFamily(
        {"coef": dist.Normal(np.zeros(1 + width), 2.0), "scale": dist.LogNormal(-1.0, 0.7)},
        lambda parameters, x: dist.Gumbel(
            parameters["coef"][0] + x @ parameters["coef"][1:], parameters["scale"]
        ),
    )


class Case(NamedTuple):
    response: str
    family: object  # None if the response's type should choose it
    name: str
    extras: dict = {}  # noqa: RUF012


CASES = {
    "gaussian": Case("real", None, "Gaussian"),
    "probit": Case("ill", None, "Probit"),
    "ordinal": Case("grade", None, "OrdinalProbit"),
    "multinomial": Case("brand", None, "Multinomial"),
    "poisson": Case("count", bnp.Poisson(), "Poisson", {"exposure": "years"}),
    "negative_binomial": Case("spread", bnp.NegativeBinomial(), "NegativeBinomial"),
    "student_t": Case("heavy", bnp.StudentT(), "StudentT"),
    "multivariate": Case("real + second", bnp.MultivariateGaussian(), "MultivariateGaussian"),
    "gamma": Case("positive", bnp.Gamma(), "Gamma"),
    "log_normal": Case("positive", bnp.LogNormal(), "LogNormal"),
    "logit_normal": Case("share", bnp.LogitNormal(high=100), "LogitNormal"),
    "survival": Case("time", bnp.LogNormal(), "LogNormal", {"censoring": "alive"}),
    "interval": Case("floor", None, "Gaussian", {"censoring": ("floor", "ceiling")}),
    "custom": Case("real", build_gumbel_family(1), "CustomFamily"),
}

"""Small saved fits, which every later version must open.

`python -m tests.storage.samples` adds those of the current format version. It changes no others.
The files of version 2 hold every one of the 90 classes that its format names.
"""

import json
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import numpyro.distributions as dist
import pandas as pd

import numpyro_bnp as bnp
from numpyro_bnp.storage.files import FORMAT_VERSION
from tests.families.cases import build_gumbel_family, simulate_table

DIRECTORY = Path(__file__).parent / "files"
PATHS = sorted(DIRECTORY.glob("v*.nc"), key=lambda path: (path.stem[3:], path.stem))


def add_days(frame):
    return frame.assign(day=pd.Timestamp("2020-06-01") + pd.to_timedelta(frame["x"], "D"))


FRAME, NEW = simulate_table(24, 0), add_days(simulate_table(3, 1))
_WITH_MISSING = FRAME.assign(x=FRAME["x"].mask(FRAME.index < 3), site=FRAME["site"].shift())


class Call(NamedTuple):
    x: object
    y: object
    model: object
    options: dict = {}  # noqa: RUF012

    def run(self, **options):
        defaults = {"num_chains": 1, "num_warmup": 300, "num_samples": 4, "progress_bar": False}
        return bnp.fit(self.x, self.y, self.model, **defaults | self.options | options)


CALLS = {
    "joint": Call("ill ~ x + site", _WITH_MISSING, bnp.EDPMixture()),
    "conditional": Call(
        "time ~ center(x)",
        FRAME,
        bnp.NormalizedWeights(family=bnp.LogNormal(), weights="site", basis="spline"),
        {"censoring": "alive"},
    ),
    "restricted": Call(
        "count ~ x", FRAME, bnp.RestrictedDPMixture(family=bnp.Poisson()), {"exposure": "years"}
    ),
    "dated": Call("real ~ day", add_days(FRAME), bnp.RestrictedDPMixture()),
    "formula": Call(
        "real ~ cr(x, df=3) + exp10(years) + site/line",
        FRAME.assign(x=FRAME["x"].mask(FRAME.index % 3 == 1)),
        bnp.JointDPMixture(weights="cr(x, df=3) + line + center(years)"),
    ),
    "grouped": Call("real ~ x", FRAME, bnp.GroupedEDP(), {"groups": "site"}),
    "grouped_by_line": Call(
        "real ~ x", FRAME, bnp.GroupedEDP(outer="line", truncation=4), {"groups": "site"}
    ),
    "arrays": Call(
        FRAME[["x", "years"]].to_numpy(),
        FRAME[["real", "second"]].to_numpy(),
        bnp.JointDPMixture(
            family=bnp.MultivariateGaussian(), covariates=bnp.FullGaussian(), discount=0.2
        ),
        {"num_chains": 2, "thinning": 2},
    ),
    "density": Call("real ~ 1", FRAME, bnp.EDPMixture()),
    "reversed": Call(
        "heavy ~ x + count",
        FRAME,
        bnp.EDPMixture(
            family=bnp.StudentT(df=5),
            covariates=bnp.MixedKernel(counts=["count"]),
            outer="covariate",
            truncation=(8, 4),
        ),
    ),
    "kernel": Call("positive ~ x", FRAME, bnp.KernelStickBreaking(family=bnp.Gamma(), basis="gp")),
    "logit": Call("brand ~ x", FRAME, bnp.LogitStickBreaking()),
    "probit": Call(
        "share ~ x",
        FRAME,
        bnp.ProbitStickBreaking(family=bnp.LogitNormal(high=100), stick_basis="spline"),
    ),
    "ordered": Call("grade ~ x", FRAME, bnp.OrderBasedDDP()),
    "single": Call("spread ~ x", FRAME, bnp.SingleWeightsDDP(family=bnp.NegativeBinomial())),
    "custom": Call(
        "real ~ np.round(x)",
        FRAME,
        bnp.RestrictedDPMixture(
            family=build_gumbel_family(1), ties="divisible", concentration=dist.Gamma(2.0, 1.0)
        ),
    ),
    "given_priors": Call(
        "real ~ x",
        FRAME,
        bnp.NormalizedWeights(
            family=bnp.Gaussian(np.array([0.1, 0.0]), np.diag([0.1, 0.2]), 2.0, 0.3),
            covariates=bnp.DiagonalGaussian(mean=0.1, rate=[0.4]),
            bandwidth="shared",
            sticks=dist.Beta(np.array([1.0, 1.1]), 0.7),
        ).with_priors_from(NEW["x"], NEW["real"]),
    ),
}


def load_sample(path):
    return bnp.load(path, family=build_gumbel_family(1) if "custom" in path.stem else None)


def compute_figures(fit, name):
    """Return predictions at `NEW`: the means, or for classes with no order, their probabilities."""
    prediction = fit.predict(NEW[["x", "years"]].to_numpy() if "arrays" in name else NEW)
    return np.ravel(prediction.probabilities() if "logit" in name else prediction.mean()).tolist()


def main():
    index = DIRECTORY / "expected.json"
    expected = json.loads(index.read_text())
    warnings.simplefilter("ignore")
    for kind, call in CALLS.items():
        if (name := f"v{FORMAT_VERSION}_{kind}") not in expected:
            fit = call.run()
            fit.save(DIRECTORY / f"{name}.nc")
            expected[name] = compute_figures(fit, name)
            if kind == "formula":
                fit.save(DIRECTORY / f"rowless_{name}.nc", include_data=False)
            index.write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()

"""The published comparisons, averaged over fresh samples, beside the published figures.

    python benchmarks/published.py [--samples 10] [--parts slides 4.5 5.6 6.6]

They are the table in Petrone's slides (2017), and sections of Wade's thesis (2013), with their
priors. Each entry is a mean and its standard error; the published ones come from one sample.
"""

import argparse
import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import softmax

import numpyro_bnp as bnp

JOINT = {"DP": bnp.JointDPMixture, "EDP": bnp.EDPMixture}
RUN = {"num_warmup": 500, "num_samples": 250, "thinning": 3, "progress_bar": False}

Measure = Callable[[int], dict[str, float]]


def print_result(label: str, measure: Measure, count: int, published: list[float | str]) -> None:
    table = pd.DataFrame([measure(seed) for seed in range(count)])
    for (name, values), theirs in zip(table.items(), published, strict=True):
        error = f" ({values.sem():.2g})" if count > 1 else ""
        print(f"| {label} | {name} | {values.mean():.3g}{error} | {theirs} |", flush=True)


def compute_errors(estimate: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    return {"l1": np.abs(estimate - truth).mean(), "l2": np.sqrt(np.mean((estimate - truth) ** 2))}


def reproduce_slides(count: int) -> None:
    published = {
        "DP": {1: [0.03, 0.05], 5: [0.16, 0.2], 10: [0.25, 0.34], 15: [0.26, 0.34]},
        "EDP": {1: [0.04, 0.05], 5: [0.06, 0.1], 10: [0.09, 0.16], 15: [0.12, 0.21]},
    }
    for name, figures in published.items():
        for p, theirs in figures.items():
            model = JOINT[name](
                family=bnp.Gaussian([2.25, 0.55] + [0] * (p - 1), [0.05] + [1] * p, 2, 0.1),
                covariates=bnp.DiagonalGaussian(mean=4, precision=0.25, shape=2, rate=1),
            )

            def measure(seed: int, p: int = p, model: bnp.EDPMixture = model) -> dict[str, float]:
                train, test = (bnp.datasets.enriched_toy(200, p, s) for s in (seed, seed + 1000))
                fit = bnp.fit("y ~ . - true_mean", train, model, **RUN)
                return compute_errors(fit.predict(test).mean(), test["true_mean"])

            print_result(f"Slides, {name}, p = {p}", measure, count, theirs)


class TwoNormals:
    """The problem of thesis 4.5."""

    shares = np.array([1 / 3, 2 / 3])
    coef = np.array([[0, 0.5, 0.5, 0.5, 0.5], [5, 0.1, 0.05, 0.1, 0]])
    distributions = (
        stats.multivariate_normal(np.ones(4), 0.75 + np.eye(4) / 4),
        stats.multivariate_normal(
            np.full(4, 5), np.array([[4, 3, 3, 3], [3, 6, 4, 3], [3, 4, 8, 5], [3, 3, 5, 10]]) / 4
        ),
    )

    def __init__(self, size: int, seed: int) -> None:
        rng, rows = np.random.default_rng(seed), np.arange(size)
        self.labels = rng.choice(2, size, p=self.shares)
        self.x = np.array([distribution.rvs(size, rng) for distribution in self.distributions])[
            self.labels, rows
        ]
        self.lines = self.coef[:, :1] + self.coef[:, 1:] @ self.x.T
        self.y = rng.normal(self.lines[self.labels, rows], 0.5)
        fits = np.array([distribution.logpdf(self.x) for distribution in self.distributions])
        self.weights = softmax(np.log(self.shares)[:, None] + fits, axis=0)

    def pdf(self, grid: np.ndarray) -> np.ndarray:
        return (self.weights[..., None] * stats.norm.pdf(grid, self.lines[..., None], 0.5)).sum(0)


def reproduce_section_4_5(count: int) -> None:
    published = {
        "DP": [0.1258, 0.1641, 0.2502, 1.7576, 0.1287, 11.1, 2.116],
        "EDP": [0.1107, 0.1405, 0.1859, 0.5772, 0.0679, 13.7, 0.5906],
    }
    grid = np.arange(-5, 11, 0.1)
    for name, theirs in published.items():
        model = JOINT[name](
            family=bnp.Gaussian([2.5, 0.3, 0.275, 0.3, 0.25], [0.125] + [12.5] * 4, 2, 0.25),
            covariates=bnp.DiagonalGaussian(3, 0.75, 2, [1, 1.25, 1.5, 1.75]),
        )

        def measure(seed: int, model: bnp.EDPMixture = model) -> dict[str, float]:
            train, test = TwoNormals(200, seed), TwoNormals(100, seed + 1000)
            fit = bnp.fit(train.x, train.y, model, **RUN)
            prediction = fit.predict(test.x)
            differences = np.abs(
                fit.row_coefficients().to_numpy()[:, :5] - train.coef[train.labels]
            )
            return compute_errors(prediction.mean(), (test.weights * test.lines).sum(0)) | {
                "density l1": 0.1 * np.abs(prediction.pdf(grid) - test.pdf(grid)).sum(1).mean(),
                "error of rows' intercepts": differences[:, 0].mean(),
                "error of rows' slopes": differences[:, 1:].mean(),
                "(x, y) clusters": fit.num_clusters("covariate").mean(),
                "concentration": fit._samples.draws.concentration.mean(),
            }

        print_result(f"4.5, {name}", measure, count, theirs)


def compute_curve_error(name: str, model: bnp.EDPMixture, points: np.ndarray) -> Measure:
    def broken_line(x: np.ndarray) -> np.ndarray:
        return np.where(x <= 6, 5 - x / 8, 2 * x - 12)

    def measure(seed: int) -> dict[str, float]:
        if name == "broken_line":
            x = np.arange(37) / 4
            train, truth = {"x1": x, "y": broken_line(x)}, broken_line(points)
        else:
            problem = bnp.datasets.problem(name)
            train, truth = problem.sample(seed=seed), problem.mean({"x1": points})
        fit = bnp.fit("y ~ x1", train, model, **RUN)
        return {"l2": compute_errors(fit.predict(points).mean(), truth)["l2"]}

    return measure


def reproduce_section_5_6(count: int) -> None:
    """The thesis gives no prior for the joint DP's covariate kernel, so that has the default."""
    examples = {
        "5.6.1": ("broken_line", (0, [1 / 144, 1 / 4], 2, 0.25), [0.6029, 1.0216, 2.3617]),
        "5.6.2": ("quadratic", ([-12, 0], [1 / 50, 1 / 25], 2, 1), [1.42, 1.69, 17.3]),
        "5.6.3": ("x_sin_x", (0, [72**-2, 1 / 144], 2, 1 / 16), [0.258, 0.435, 3.28]),
    }
    points = (
        [0.2, 3.3, 5.9, 6.2, 6.3, 7.9, 8.1, 8.7],
        np.arange(-4.5, 5),
        np.pi * np.arange(-16, 17) / 8,
    )
    for (label, (name, prior, figures)), new in zip(examples.items(), points, strict=True):
        shared = {"family": bnp.Gaussian(*prior), "concentration": 1.0}
        models = {
            "restricted": bnp.RestrictedDPMixture(**shared),
            "joint DP": bnp.JointDPMixture(**shared),
            "constant weights": bnp.SingleWeightsDDP(truncation=24, **shared),
        }
        for (kind, model), theirs in zip(models.items(), figures, strict=True):
            samples = 1 if name == "broken_line" else count  # which has no noise
            print_result(
                f"{label}, {kind}",
                compute_curve_error(name, model, np.array(new)),
                samples,
                [theirs],
            )


def reproduce_section_6_6(count: int) -> None:
    """The thesis has pictures and words for these, and no errors."""
    examples = {
        "6.6.1": ("parabolas", [12.5, -25, 0], [1 / 50, 1 / 150, 1 / 25], 0, ["close", "", ""]),
        "6.6.2": (
            "growing_variance",
            [0, 0.5],
            [0.1, 4],
            5,
            ["close", "mostly 3", "holds the data"],
        ),
    }
    for label, (name, mean, precision, center, theirs) in examples.items():
        model = bnp.NormalizedWeights(
            family=bnp.Gaussian(mean, precision, 1, 1),
            covariates=bnp.DiagonalGaussian(center, 0.25, 1, 1),
            bandwidth="shared",
            level_concentration=1,
        )

        def measure(
            seed: int, name: str = name, model: bnp.NormalizedWeights = model
        ) -> dict[str, float]:
            truth = bnp.datasets.problem(name)
            fit = bnp.fit("y ~ .", truth.sample(seed=seed), model, **RUN)
            prediction = fit.predict(test := truth.sample(256, seed + 1000))
            return {
                "l2": compute_errors(prediction.mean(), truth.mean(test))["l2"],
                "clusters": fit.num_clusters().mean(),
                "in the 95% interval": test["y"]
                .between(*prediction.quantile([0.025, 0.975]).T)
                .mean(),
            }

        print_result(label, measure, count, theirs)


def main() -> None:
    parts = {
        "slides": reproduce_slides,
        "4.5": reproduce_section_4_5,
        "5.6": reproduce_section_5_6,
        "6.6": reproduce_section_6_6,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--samples", type=int, default=10)
    options = parser.parse_args()
    for category in bnp.ConvergenceWarning, bnp.TruncationWarning:  # the runs have a fixed length
        warnings.simplefilter("ignore", category)
    print("| Example | Quantity | Ours (s.e.) | Published |\n" + "|---" * 4 + "|")
    for name in options.parts:
        parts[name](options.samples)


if __name__ == "__main__":
    main()

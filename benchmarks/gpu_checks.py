"""Comparisons of every model and family on the default device with the CPU, for gpu.py."""

import warnings

import jax
import numpy as np
from sweeps import FAMILIES, MODELS, make_case

import numpyro_bnp as bnp

CASES = *MODELS, *FAMILIES
NUM_ROWS, NUM_SWEEPS, NUM_TEST_ROWS = 200, 6, 8
# A chain that starts from the same seed stays identical on both devices, up to rounding.
MAX_SAMPLER_ERROR, MAX_PREDICTION_ERROR = 1e-3, 1e-6


def compute_predictions(fit: bnp.Fit, x: np.ndarray, y: np.ndarray, extras: dict) -> np.ndarray:
    """Return log densities, and the means, quantiles and bands that the response has."""
    prediction = fit.predict(x, **extras)
    results = [prediction.log_prob(y)]
    if isinstance(prediction, bnp.ClassPrediction):
        results.append(prediction.probability_band())
    else:
        results += [prediction.mean_band(), prediction.quantile([0.1, 0.9])]
    return np.concatenate([np.ravel(result) for result in results])


def compute_relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def compare_with_cpu(name: str) -> tuple[float, float]:
    """Return the relative errors of the sampler and of prediction, against the CPU's results."""
    warnings.simplefilter("ignore", bnp.ConvergenceWarning)
    model, x, y, extras = make_case(name, NUM_ROWS, 2)
    options = {"num_chains": 2, "num_warmup": NUM_SWEEPS, "num_samples": NUM_SWEEPS}
    rows = slice(NUM_TEST_ROWS)
    test_data = x[rows], y[rows], {key: values[rows] for key, values in extras.items()}
    with jax.default_device(jax.devices()[0]):
        fit = bnp.fit(x, y, model, progress_bar=False, **options, **extras)
        on_device = compute_predictions(fit, *test_data)
    with jax.default_device("cpu"):
        on_cpu = compute_predictions(fit, *test_data)
        cpu_fit = bnp.fit(x, y, model, progress_bar=False, **options, **extras)
        expected = compute_predictions(cpu_fit, *test_data)
    return compute_relative_error(on_cpu, expected), compute_relative_error(on_device, on_cpu)


def are_within_tolerance(sampler_error: float, prediction_error: float) -> bool:
    return sampler_error < MAX_SAMPLER_ERROR and prediction_error < MAX_PREDICTION_ERROR

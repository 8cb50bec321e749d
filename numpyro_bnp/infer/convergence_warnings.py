"""The warnings about a finished run."""

import warnings

import pandas as pd

from numpyro_bnp.infer.kernel import TruncationWarning, is_often_full
from numpyro_bnp.infer.run import Run
from numpyro_bnp.posterior import diagnostics

_STACK_LEVEL = 3


class ConvergenceWarning(UserWarning):
    """The chains did not converge, gave too few effective draws, or were interrupted.

    `bnp.compare` also issues it for unreliable leave-one-out scores.
    """


def _describe_stop_reason(run: Run) -> str:
    if run.cap is None:
        return "Omit num_samples to sample until convergence."
    if run.progress is not None and (count := run.progress.num_sweeps) < run.cap:
        return (
            f"They stopped after {count:,} sweeps each, too far apart to agree by the cap of "
            f"{run.cap:,}; predictions average over them. Call fit.extend() to continue."
        )
    return (
        f"Sampling stopped at the cap of {run.cap:,} sweeps per chain (max_sweeps). "
        "Call fit.extend() to continue."
    )


def emit_run_warnings(run: Run, table: pd.DataFrame) -> None:
    assert run.samples is not None
    full, problems = run.samples.truncation_full, []
    if run.is_interrupted:
        problems.append(
            f"Interrupted, with {full.shape[1]:,} draws per chain. Call fit.extend() to continue."
        )
    if not table["converged"].all():
        problems.append(f"The chains have not converged: {diagnostics.describe_failures(table)}.")
        if not run.is_interrupted:
            problems.append(_describe_stop_reason(run))
    if problems:
        warnings.warn(" ".join(problems), ConvergenceWarning, _STACK_LEVEL)
    if is_often_full(full.sum(), full.size):
        remedy = (
            "Increase truncation=, or omit it to have it chosen automatically."
            if run.samples.model.is_truncated
            else "It is at its automatic limit: lower the concentration or discount, "
            "or set truncation=."
        )
        warnings.warn(
            f"The truncation is full in {full.mean():.0%} of the draws, which affects the fit. "
            + remedy,
            TruncationWarning,
            _STACK_LEVEL,
        )

"""The entry points `fit` and `load`."""

from collections.abc import Sequence
from typing import Any, Literal, overload

from numpyro_bnp.data.checks import validate_count
from numpyro_bnp.families.custom import CustomFamily
from numpyro_bnp.families.family import Family
from numpyro_bnp.infer import sharded
from numpyro_bnp.infer.convergence_warnings import emit_run_warnings
from numpyro_bnp.infer.run import Request, Run, advance
from numpyro_bnp.models.built_in import BuiltInModel
from numpyro_bnp.models.conditional import ConditionalModel
from numpyro_bnp.models.default import choose_default_model
from numpyro_bnp.models.edp import EDPMixture
from numpyro_bnp.models.grouped import GroupedEDP
from numpyro_bnp.models.joint import JointModel
from numpyro_bnp.models.restricted import RestrictedDPMixture
from numpyro_bnp.results.conditional import ConditionalFit
from numpyro_bnp.results.fit import Fit
from numpyro_bnp.results.grouped import GroupedFit
from numpyro_bnp.results.restricted import RestrictedFit
from numpyro_bnp.storage import files
from numpyro_bnp.storage.checkpoints import Checkpoint

_RESULTS: dict[str, type[Fit]] = {
    "joint": Fit,
    "conditional": ConditionalFit,
    "restricted": RestrictedFit,
    "grouped": GroupedFit,
}


@overload
def fit(x: Any, y: Any, model: RestrictedDPMixture, **options: Any) -> RestrictedFit: ...
@overload
def fit(x: Any, y: Any, model: ConditionalModel, **options: Any) -> ConditionalFit: ...
@overload
def fit(x: Any, y: Any, model: GroupedEDP, **options: Any) -> GroupedFit: ...
@overload
def fit(x: Any, y: Any, model: JointModel | None = None, **options: Any) -> Fit: ...
def fit(  # type: ignore[misc]
    x: Any,
    y: Any,
    model: BuiltInModel | None = None,
    *,
    family: Family | None = None,
    groups: Any = None,
    exposure: Any = None,
    censoring: Any = None,
    seed: int = 0,
    num_chains: int = 4,
    num_warmup: int | None = None,
    num_samples: int | None = None,
    thinning: int = 1,
    max_sweeps: int | None = None,
    checkpoint: files.PathLike | None = None,
    checkpoint_seconds: float = 60.0,
    devices: Sequence[Any] | None = None,
    progress_bar: bool = True,
    on_interrupt: Literal["return", "raise"] = "return",
) -> Fit:
    """Fit the conditional density of y given x by posterior sampling.

    Args:
        x: a formula such as "y ~ a + b"; or the covariates, as a table, an array of shape (n,) or
            (n, p), or None for unconditional density estimation.
        y: the table that the formula refers to; or the response, of shape (n,), or (n, d) with
            `MultivariateGaussian`. Rows with a missing response are excluded.
        model: by default `NormalizedWeights` with spline components where that is affordable, and
            otherwise `EDPMixture`. The summary names the model.
        family: the local regression of the default model; by default it follows the type of y and
            its censoring.
        groups: for `GroupedEDP`, the name of a column of the table, or a label for each row.
        exposure: for counts, the time or population that multiplies each row's rate, as a column
            name or a value for each row.
        censoring: a column name or a value for each row: "none", "right" or "left", or else 0, 1 or
            -1. True means that the true y is above the recorded one. A pair (low, high) gives
            intervals.
        seed: the random seed. The same seed gives the same fit.
        num_chains: the number of chains, which start from dispersed partitions.
        num_warmup: sweeps to discard. If omitted, it grows with the run, or is 500 when
            `num_samples` is given.
        num_samples: draws to retain from each chain. If omitted, the chains run until
            label-invariant summaries have R-hat at most 1.02 and ESS at least 400.
        thinning: sweeps per retained draw. A run of automatic length may increase it.
        max_sweeps: the limit at which a run of automatic length stops, with a `ConvergenceWarning`.
            By default 40,000 per chain, falling to 2,000 as the number of rows goes from 10,000 to
            200,000.
        checkpoint: a file in which to save the run periodically. If it exists, the run resumes from
            it.
        checkpoint_seconds: the minimum interval between those saves.
        devices: the devices to shard the rows over, such as `jax.devices()`. Under
            `jax.distributed` each process passes its local rows. The default model is then
            `EDPMixture`.
        progress_bar: whether to show progress.
        on_interrupt: "return" makes Ctrl-C return the draws made so far; "raise" raises
            `KeyboardInterrupt`, as a loop over many fits needs.

    Returns:
        A `ConditionalFit` for a conditional model, a `RestrictedFit` for `RestrictedDPMixture`, a
        `GroupedFit` for `GroupedEDP`, and otherwise a `Fit`.

    Raises:
        TypeError: if `model` is not an instance of a built-in model.
        ValueError: if the data or an option is invalid, if both `model` and `family` are given, or
            if `checkpoint` is from a different fit.
        KeyboardInterrupt: on Ctrl-C during warm-up, or later with `on_interrupt="raise"`.

    Example:
        >>> fit = bnp.fit("accel ~ times", bnp.datasets.mcycle(), progress_bar=False)
        >>> fit.predict(pd.DataFrame({"times": [10.0, 30.0]})).quantile([0.05, 0.5, 0.95]).shape
        (2, 3)
    """
    if on_interrupt not in ("return", "raise"):
        raise ValueError(f"on_interrupt must be 'return' or 'raise', got {on_interrupt!r}")
    reader = _validate_model(model, family, groups)
    num_warmup = None if num_warmup is None else validate_count("num_warmup", num_warmup, 0)
    request = Request(
        validate_count("seed", seed, 0),
        validate_count("num_chains", num_chains),
        num_warmup,
        validate_count("thinning", thinning),
        None if num_samples is None else validate_count("num_samples", num_samples),
        None
        if max_sweeps is None
        else validate_count("max_sweeps", max_sweeps, (num_warmup or 0) + 1),
    )
    file = Checkpoint(checkpoint, checkpoint_seconds)
    training = reader.read(x, y, groups, exposure, censoring)
    if devices is None:
        model = model or choose_default_model(family, training)
        resolved = model.resolve_priors(training)
    else:
        model, resolved = reader, sharded.resolve_sharded_priors(devices, reader, training)
        if checkpoint is not None and sharded.is_multiprocess(devices):
            raise ValueError(
                f"checkpoint must be None when devices span several processes, got {checkpoint!r}"
            )
    run = file.restore(Run(model, resolved, training, request))
    run = advance(run, progress_bar, file.save_if_due, devices)
    file.save(run)
    if run.samples is None:
        raise KeyboardInterrupt("interrupted during warm-up, so there are no draws to return")
    if run.is_interrupted and on_interrupt == "raise":
        raise KeyboardInterrupt
    result = _as_fit(run)
    emit_run_warnings(run, result.diagnostics())
    return result


def load(
    path: files.PathLike, *, family: CustomFamily | None = None, trust_formula: bool = False
) -> Fit:
    """Read a fit that `Fit.save` or a checkpoint wrote. No code from the file is run.

    Args:
        path: the file to read.
        family: the fit's `CustomFamily`, if it had one, since its code is not saved.
        trust_formula: accept a formula with more than columns, arithmetic and the usual functions.
            Prediction then runs it as Python code.

    Returns:
        The fit, as an instance of the class that `bnp.fit` returned.

    Raises:
        ValueError: if the file is damaged, has a later format version, is a checkpoint with no
            draws, or has a formula that needs `trust_formula=True`.

    Example:
        >>> fit = bnp.fit("accel ~ times", bnp.datasets.mcycle(), progress_bar=False)
        >>> fit.save("crash.nc")
        >>> bnp.load("crash.nc").diagnostics().equals(fit.diagnostics())
        True
    """
    run = files.read(path, family, trust_formula)
    if run.samples is None:
        raise ValueError(
            f"{str(path)!r} is a checkpoint from the warm-up, with no draws yet; "
            "call bnp.fit as before to resume it"
        )
    try:
        return _as_fit(run)
    except Exception as error:  # the diagnostics are the first computation on the draws
        raise ValueError(f"{str(path)!r} is damaged: its draws are invalid") from error


def _as_fit(run: Run) -> Fit:
    return _RESULTS[run.model.sampler_name](run)


def _validate_model(model: BuiltInModel | None, family: Family | None, groups: Any) -> BuiltInModel:
    """Return `model`, or if it is None an `EDPMixture`, which reads data as any default does."""
    if model is not None and family is not None:
        raise ValueError(
            "family= is for the default model; give it to your model instead, "
            f"as {type(model).__name__}(family=...)"
        )
    name = "the default model" if model is None else type(model).__name__
    model = EDPMixture(family=family) if model is None else model
    if not isinstance(model, BuiltInModel):
        raise TypeError(f"model must be a built-in model such as bnp.EDPMixture(), got {model!r}")
    has_groups = isinstance(model, GroupedEDP)
    if has_groups and groups is None:
        raise ValueError(f"{name} needs groups=, a column's name or a label for each row")
    if groups is not None and not has_groups:
        raise ValueError(f"{name} takes no groups; use model=bnp.GroupedEDP(), or omit groups=")
    return model

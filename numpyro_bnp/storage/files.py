"""A run as one netCDF file, whose schema is in docs/saving.md."""

import os
from pathlib import Path

import numpy as np
import xarray as xr

from numpyro_bnp._version import __version__
from numpyro_bnp.data import formulas
from numpyro_bnp.data.design import TableDesign
from numpyro_bnp.data.training import TrainingSet
from numpyro_bnp.families.custom import CustomFamily
from numpyro_bnp.infer.run import Request, Run
from numpyro_bnp.models.built_in import BuiltInModel
from numpyro_bnp.models.prior_report import describe_priors
from numpyro_bnp.storage import data_schema, draw_schema, model_schema, netcdf, state_schema
from numpyro_bnp.storage.groups import Datasets, Groups, read_integer
from numpyro_bnp.storage.legacy import convert_legacy_file
from numpyro_bnp.storage.values import CustomFamilyError

FORMAT, FORMAT_VERSION = "numpyro_bnp fit", 3
_LAST_LEGACY_VERSION = 2
# The arguments of `fit`, in the order of `Request`.
_OPTIONS = "seed", "num_chains", "num_warmup", "thinning", "num_samples", "max_sweeps"

PathLike = str | os.PathLike


def _get_check_rows(resolved: BuiltInModel, training: TrainingSet) -> TrainingSet:
    """Return rows at which to check a `CustomFamily`: the fit's own, or else its extremes."""
    if training.has_rows:
        return training
    extremes = np.array([resolved.scaling.low, resolved.scaling.high])
    return TrainingSet(*training)._replace(x=extremes[:, :-1], y=extremes[:, -1], rows=np.arange(2))


def encode_run(run: Run) -> Datasets:
    attributes = dict[str, object](zip(_OPTIONS, run.request, strict=True))
    attributes |= {"seconds": run.seconds, "sweep_limit": run.cap}
    attributes |= {"is_interrupted": run.is_interrupted}
    if isinstance(family := run.resolved.family, CustomFamily):
        rows = _get_check_rows(run.resolved, run.training)
        attributes["family_fingerprint"] = family.fingerprint(rows)
    datasets = {
        **model_schema.encode_model(run.model, run.resolved),
        "formula": data_schema.encode_formula(run.training.design),
        **data_schema.encode_data(run.training),
        "run": xr.Dataset(attrs=attributes),
        **(state_schema.encode_progress(run.progress) if run.progress else {}),
    }
    if run.samples is not None:
        datasets["priors"].attrs["description"] = describe_priors(run.samples.model)
        datasets |= draw_schema.encode_samples(run.samples)
    return datasets


def _decode_run(groups: Groups, family: CustomFamily | None) -> Run:
    model, resolved = model_schema.decode_model(groups, family)
    training, attributes = data_schema.decode_data(groups), groups["run"].attributes
    if isinstance(fitted := resolved.family, CustomFamily):
        rows, saved = _get_check_rows(resolved, training), attributes["family_fingerprint"]
        if not np.allclose(fitted.fingerprint(rows), saved, rtol=1e-3, atol=1e-3):
            raise CustomFamilyError(None)
        fitted.validate_likelihood(rows)
    run = Run(
        model,
        resolved,
        training,
        Request._make(read_integer(attributes[name], is_optional=True) for name in _OPTIONS),
        float(attributes["seconds"]),
        draw_schema.decode_samples(groups, resolved, training) if "posterior" in groups else None,
        cap=read_integer(attributes["sweep_limit"], is_optional=True),
        is_interrupted=bool(attributes["is_interrupted"]),
    )
    if "sampler_state" not in groups:
        return run
    if groups["sampler_state"].attributes["version"] != state_schema.STATE_VERSION:
        return run._replace(has_unknown_state=True)
    return run._replace(progress=state_schema.decode_progress(groups, resolved, training))


def _find_unsafe_expression(run: Run) -> str | None:
    """Return an expression in the run's formulas that could run arbitrary code."""
    factors, columns = model_schema.find_weight_factors(run.model), []
    if isinstance(design := run.training.design, TableDesign):
        factors += [factor for term in design.terms + design.weight_terms for factor in term]
        columns = list(design.sources)
    return next((factor[0] for factor in factors if not formulas.is_safe(factor, columns)), None)


def write(path: PathLike, run: Run) -> None:
    header = {"format": FORMAT, "format_version": FORMAT_VERSION, "package_version": __version__}
    netcdf.write_file(Path(path).expanduser().resolve(), header, encode_run(run))


def _read_groups(source: Path) -> tuple[int, Groups]:
    name, header = repr(str(source)), netcdf.read_header(source)
    if header.get("format") != FORMAT:
        raise ValueError(f"{name} is a netCDF file, but not one that fit.save() wrote")
    if (version := header.get("format_version", 0)) not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"{name} has format version {version!r}, and this numpyro_bnp reads up to version "
            f"{FORMAT_VERSION}; upgrade it to {header.get('package_version')!r}"
        )
    groups = netcdf.read_groups(source, has_checksum=version > _LAST_LEGACY_VERSION)
    return version, groups


def read(path: PathLike, family: CustomFamily | None, trust_formula: bool) -> Run:
    if not isinstance(family, CustomFamily | None):
        raise TypeError(
            f"family must be a CustomFamily or None, got {type(family).__name__}. "
            "Built-in families are restored from the file."
        )
    source = Path(path).expanduser()
    name, (version, groups) = repr(str(source)), _read_groups(source)
    try:
        if version <= _LAST_LEGACY_VERSION:
            groups = convert_legacy_file(groups[""])
        run = _decode_run(groups, family)
        code = None if trust_formula else _find_unsafe_expression(run)
    except CustomFamilyError as error:
        problem = f"code is not saved; give load the same one as family=. Its priors were {error}"
        problem = "prior or likelihood differs" if error.args[0] is None else problem
        raise ValueError(f"{name} was fitted with a CustomFamily whose {problem}") from None
    except Exception as error:  # the constructors, pandas and NumPy raise many types
        raise ValueError(f"{name} is damaged, and its contents make no fit") from error
    if code is not None:
        raise ValueError(
            f"the formula in {name} has {code!r}, which is more than arithmetic on columns and "
            "could run any code; if you trust the file, pass trust_formula=True"
        )
    return run

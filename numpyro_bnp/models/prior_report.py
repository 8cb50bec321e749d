"""A resolved model's priors as text, with the defaults evaluated for the data."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist

from numpyro_bnp.data.scaling import Scaling
from numpyro_bnp.families.covariates import DEFAULT_SHAPE
from numpyro_bnp.families.custom import CustomFamily
from numpyro_bnp.families.gaussian import to_data_units
from numpyro_bnp.families.linked import LinkedFamily
from numpyro_bnp.families.mixed import MixedKernel
from numpyro_bnp.models.conditional import ConditionalModel
from numpyro_bnp.models.joint import JointModel
from numpyro_bnp.models.normalized_weights import NormalizedWeights
from numpyro_bnp.models.restricted import RestrictedDPMixture
from numpyro_bnp.weights.normalized_prior import LOG_RATE_SCALE

_MAX_SHOWN = 3

Entries = Iterator[tuple[str, str]]


def _format_numbers(values: Any) -> str:
    texts = [f"{value:.3g}" for value in np.ravel(values)]
    if len(set(texts)) == 1:
        return texts[0]
    return f"[{', '.join(texts[:_MAX_SHOWN] + ['...'] * (len(texts) > _MAX_SHOWN))}]"


def _format_distribution(name: str, *parameters: Any) -> str:
    return f"{name}({', '.join(map(_format_numbers, parameters))})"


def _describe_weights(model: Any) -> Entries:
    for name in "concentration", "inner_concentration", "discount":
        value = getattr(model, name, None)
        if isinstance(value, dist.Gamma):
            yield name, _format_distribution("Gamma", value.concentration, value.rate)
        elif value:
            yield name, _format_numbers(value)
    if getattr(model, "sticks", None):
        yield "sticks", _format_distribution("Beta", *model.sticks)


def _describe_hyperparameters(part: Any, scaling: Scaling, hyper: Any) -> Entries:
    for name, part_slice, unit, _ in (site for site in part.list_hyper_sites(scaling) if site.name):
        value, shape, rate, _, learned = (np.asarray(field)[part_slice] for field in hyper)
        given = getattr(part, name, getattr(part, name.partition("_")[2], None))
        if learned.any():
            yield name, _format_distribution("Gamma", shape, rate / unit)
        else:
            yield name, _format_numbers(value * unit if given is None else given)


def _describe_family(model: Any) -> Entries:
    family, scaling = model.family, model.scaling.select_regressors()
    if isinstance(family, CustomFamily):
        yield from ((name, type(process).__name__) for name, process in family.prior.items())
        return
    base = model.base(0) if isinstance(model, RestrictedDPMixture) else family.base(scaling, 0)
    base = base.surrogate if family.is_generic else base
    every = tuple(range(scaling.num_covariates))
    alone = [scaling.select(every, slice(n, n + 1)) for n in range(scaling.num_responses)]
    means = [to_data_units(*pair) for pair in zip(alone, np.asarray(base.mean).T, strict=True)]
    yield "coef_mean", _format_numbers(means)
    if not isinstance(family, LinkedFamily):
        yield "noise_shape", _format_numbers((base.df - scaling.num_responses + 1) / 2)
    elif len((statistics := family._statistics).shape_mean):
        yield (
            family.shape_site,
            _format_distribution("LogNormal", statistics.shape_mean, statistics.shape_scale),
        )
    yield from _describe_hyperparameters(family, scaling, base.hyper)


def _describe_joint_kernel(model: JointModel) -> Entries:
    kernel, normal = model.covariates, tuple(model.list_normal_columns())
    if isinstance(kernel, MixedKernel):
        if model.categories():
            yield "level_concentration", _format_numbers(kernel.level_concentration)
        kernel = kernel.continuous
    if normal:
        scaling = model.scaling.select(normal)
        yield (
            "covariate_mean",
            _format_numbers(scaling.center[:-1] if kernel.mean is None else kernel.mean),
        )
        yield (
            "covariate_shape",
            _format_numbers(DEFAULT_SHAPE if kernel.shape is None else kernel.shape),
        )
        yield from _describe_hyperparameters(kernel, scaling, kernel.base(scaling, 0).hyper)


def _describe_conditional(model: ConditionalModel) -> Entries:
    basis = model.curve_basis
    for name, part_slice in basis.list_hyper_sites("basis"):
        yield (
            name,
            _format_distribution(
                "LogNormal", *(each[part_slice] for each in basis.get_hyper_prior())
            ),
        )
    if not isinstance(model, NormalizedWeights):
        return
    process, (center, scale) = model.build_weight_process(), model.get_kernel_units()
    if process.columns.categories:
        yield "level_concentration", _format_numbers(model.level_concentration)
    if len(scale):
        log_rate = process.log_rate + 2 * np.log(scale)
        learned = _format_distribution("LogNormal", log_rate, LOG_RATE_SCALE)
        yield "covariate_mean", _format_numbers(center + scale * process.mean)
        yield "covariate_shape", _format_numbers(process.shape)
        yield (
            "covariate_rate",
            learned if process.learns_rate else _format_numbers(np.exp(log_rate)),
        )


def describe_priors(model: Any) -> dict[str, str]:
    with jax.enable_x64(True):
        lines = [*_describe_weights(model), *_describe_family(model)]
        if isinstance(model, JointModel):
            lines += _describe_joint_kernel(model)
        if isinstance(model, ConditionalModel):
            lines += _describe_conditional(model)
    return dict(lines)

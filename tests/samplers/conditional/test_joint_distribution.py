"""Geweke's test for the conditional models, with the default hyperpriors on.

Parameters come from the sampler's own prior, which must match the NumPyro model's; labels and y
then come from the NumPyro model. Sweeps must leave that joint distribution as it is.
"""

from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from jax import lax
from numpyro import handlers

import numpyro_bnp as bnp
from numpyro_bnp.conjugate.base import compute_row_moments
from numpyro_bnp.mcmc.rows import Data, compute_slot_moments
from numpyro_bnp.models.schedules import ConditionalSchedule
from numpyro_bnp.samplers.conditional.birth_death import run_birth_death
from numpyro_bnp.samplers.conditional.split_merge import split_or_merge
from numpyro_bnp.samplers.conditional.state import ConditionalState, HMCTuning, Observed
from numpyro_bnp.samplers.conditional.sweep import run_sweep
from numpyro_bnp.utils.variates import fold_in, split, standard_normal
from numpyro_bnp.weights.normalized import Normalized
from numpyro_bnp.weights.process import Parameters
from tests.monte_carlo import MAX_Z, assert_mean, compute_max_z

NUM_SWEEPS = 5
rng = np.random.default_rng(0)
MIXED = np.column_stack([rng.normal(3, 2, (7, 2)), np.eye(3)[[0, 1, 2, 0, 1, 2, 0], 1:]])
PLANE, LINE, Y = MIXED[:, :2], MIXED[:, :1], rng.normal(1, 3, 7)
SMALL = {"truncation": 4}
BROAD = bnp.DiagonalGaussian(mean=2.0, precision=0.5, shape=3.0, rate=4.0)
CASES = {
    "normalized": (bnp.NormalizedWeights(**SMALL), MIXED),
    "shared": (
        bnp.NormalizedWeights(
            bandwidth="shared", covariates=BROAD, sticks=dist.Beta(np.array([3, 0.7]), 2), **SMALL
        ),
        PLANE,
    ),
    "single": (bnp.SingleWeightsDDP(basis="gp", discount=0.4, **SMALL), LINE),
    "logit": (bnp.LogitStickBreaking(stick_basis="gp", basis="spline", **SMALL), LINE),
    "probit": (bnp.ProbitStickBreaking(stick_basis="spline", concentration=2, **SMALL), LINE),
    "gaussian": (bnp.KernelStickBreaking(discount=0.3, **SMALL), PLANE),
    "box": (bnp.KernelStickBreaking(kernel="box", **SMALL), PLANE),
    "ball": (bnp.KernelStickBreaking(kernel="ball", **SMALL), PLANE),
    "ordered": (bnp.OrderBasedDDP(**SMALL), PLANE),
}


def run_model(model, x, key, sites):
    trace = handlers.trace(handlers.substitute(handlers.seed(model, key), sites)).get_trace(x)
    return {name: site["value"] for name, site in trace.items() if site["type"] == "sample"}


def compute_statistics(model, x, sites):
    """Bounded functions of every site: for the first and last component, and the first row's."""
    trace = handlers.trace(handlers.substitute(model, sites)).get_trace(x)
    labels, response = sites["cluster"], trace["y"]["fn"]
    values = [labels[:2] - 1.0, (sites["y"] - response.mean)[:2] / response.variance[:2] ** 0.5]
    values += [3 * jnp.exp(trace["cluster"]["fn"].log_prob(labels))[:2]]
    for name in sorted(set(sites) - {"cluster", "y"}):
        value, support = sites[name], trace[name]["fn"].support
        value = value if name == "log_weights" else dist.biject_to(support).inv(value)
        if value.shape[:1] == (model.num_components,):
            value = value[jnp.array([0, -1, labels[0]])].reshape(3, -1)[:, :3]
        values.append(value.ravel() / 2)
    bounded = jnp.tanh(jnp.concatenate(values))
    return jnp.concatenate([bounded, bounded**2, (labels[:, None] == labels).mean()[None]])


def sample_prior_state(key, model, target, others):
    keys, process, size = split(key, 4), target.weight_process, model.num_components
    shared = process.draw_shared(keys[0])
    parameters = Parameters(
        process.draw_component_params(keys[1], shared, size), shared, jnp.int32(size)
    )
    loc, scale = target.basis.get_hyper_prior()
    basis_hyper = loc + scale * standard_normal(keys[2], loc.shape)
    rate = others["noise_rate"] / model.scaling.scale[-1] ** 2
    hyper = jnp.concatenate([others["coef_precision"], jnp.ones(target.basis.num_features), rate])
    hyper = target.with_basis_hyper(hyper, basis_hyper)
    base = target.build_base(hyper)
    atoms = base.draw(keys[3], base.condition(compute_row_moments(jnp.zeros((size, base.width)))))
    tuning = HMCTuning.initial(process, parameters)._replace(log_step=jnp.log(0.15))
    flags = 0.0, 0.0, jnp.zeros(2, bool)
    return ConditionalState(None, parameters, atoms, hyper, basis_hyper, tuning, *flags)


def sample_joint_draw(model, x, index):
    """Return the target, a state with its data, its sites, and those of a draw of the model."""
    target, key = jax.tree.map(jnp.asarray, model.target(32)), fold_in(jnp.uint64(1), index)
    first, second = jax.random.split(jax.random.key(index, impl="rbg"))
    independent = run_model(model, x, first, {})
    state = sample_prior_state(key, model, target, independent)
    sites = run_model(model, x, second, model.get_site_values(state))
    state = state._replace(labels=jnp.pad(sites["cluster"], (0, 32 - len(x))).astype("int32"))
    rows = model.scaling.standardize(jnp.asarray(x), sites["y"])
    return target, Observed.from_data(target, Data.from_rows(rows)), state, sites, independent


def run_replicates(replicate, count):
    with jax.enable_x64(True):
        return np.asarray(jax.jit(lambda i: lax.map(replicate, i))(np.arange(count)))


def resolve_model(name):
    model, x = CASES[name]
    return model.with_priors_from(x, Y), x.copy()


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_sweeps_preserve_the_joint_distribution(name):
    (model, x), schedule = resolve_model(name), ConditionalSchedule(4.0, 4.0, 4.0)

    def replicate(index):
        target, observed, state, start, independent = sample_joint_draw(model, x, index)
        key = fold_in(jnp.uint64(0), index)
        state = lax.fori_loop(
            0,
            NUM_SWEEPS,
            lambda at, state: run_sweep(fold_in(key, at), target, observed, state, schedule, False)[
                0
            ],
            state,
        )
        end = model.get_site_values(state) | {"cluster": state.labels[: len(x)], "y": start["y"]}
        stacked = jax.tree.map(lambda *each: jnp.stack(each), independent, start, end)
        return jax.vmap(lambda sites: compute_statistics(model, x, sites))(stacked)

    independent, start, end = run_replicates(replicate, 3000).swapaxes(0, 1)
    assert_mean(start - independent, 0.0, resolution=0.03)
    np.testing.assert_array_less(1e-3, (end - start).std(0))
    assert_mean(end - start, 0.0, resolution=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["normalized", "shared", "gaussian"])
def test_components_come_as_often_as_they_go_unless_a_ratio_is_wrong(name):
    """The sweep's other moves would hide much of such an error from the test above."""
    model, x = resolve_model(name)
    process_type = type(model.build_weight_process())
    splits = process_type is Normalized
    ratio = "log_stick_ratio" if splits else "log_birth_ratio"
    right = getattr(process_type, ratio)

    def replicate(index):
        target, observed, state, _, _ = sample_joint_draw(model, x, index)
        moments = compute_slot_moments(observed.data, state.labels, state.capacity)

        def gains(iteration):
            key, error = (
                fold_in(fold_in(jnp.uint64(2), index), iteration),
                iteration % 2 * np.log(2),
            )
            with mock.patch.object(process_type, ratio, lambda *args: right(*args) + error):
                new, old = run_birth_death(key, target, observed, state, 1)[0].atoms, state.atoms
                changes = [1.0 * (new[-1] == old[-2]).all() - (new[-2] == old[-1]).all()]
                if splits:
                    base = target.build_base(state.hyper)
                    _, after, _ = split_or_merge(
                        key, target.weight_process, base, observed, state, moments, 1
                    )
                    changes.append((after[:, 0] > 0).sum() - (moments[:, 0] > 0).sum())
            return jnp.array(changes, float)

        return lax.map(gains, jnp.arange(8)).reshape(4, 2, -1).mean(0)

    # Few splits are accepted here, so a doubled ratio needs more replicates to exceed MAX_Z.
    replicate_count = 90_000 if name == "normalized" else 30_000
    as_written, wrong = run_replicates(replicate, replicate_count).swapaxes(0, 1)
    assert_mean(as_written, 0.0, resolution=0.005)
    assert min(compute_max_z(move, 0.0) for move in wrong.T) > MAX_Z

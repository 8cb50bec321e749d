"""Geweke's test, with the default hyperpriors on.

Parameters and data come from the NumPyro model. If the sampler leaves each posterior unchanged,
then after it has run on those data their joint distribution is still the model's. Every replicate
is independent, and is compared with its own start.
"""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from jax import lax
from numpyro.infer import Predictive

import numpyro_bnp as bnp
from numpyro_bnp.conjugate.base import compute_row_moments
from numpyro_bnp.mcmc.rows import Data
from numpyro_bnp.models.schedules import JointSchedule
from numpyro_bnp.samplers.joint.state import State
from numpyro_bnp.samplers.joint.sweep import run_sweep
from numpyro_bnp.samplers.joint.truncated import GridDraw, run_truncated_sweep
from numpyro_bnp.utils.variates import fold_in
from tests import oracle
from tests.monte_carlo import assert_mean

NUM_REPLICATES, NUM_SWEEPS = 4000, 4
# Light tails, so that the model's own truncation leaves out about 1e-4 of the weight or less.
CONCENTRATION, WIDE = dist.Gamma(4.0, 5.0), 14


def select_first_row(sites, name):
    """Return the parameter of the component that holds the first row."""
    value = sites[name][sites["cluster"][0]]
    nested = "inner_cluster" in sites and name not in (
        "coef",
        "noise_variance",
        "inner_concentration",
    )
    return value[sites["inner_cluster"][0]] if nested else value


def compute_statistics(sites, x, y):
    """Bounded or light-tailed functions of the parameters, and of parameters and data together."""
    outer = sites["cluster"]
    components = outer * 1000 + sites.get("inner_cluster", 0)
    coef, noise = select_first_row(sites, "coef"), select_first_row(sites, "noise_variance")
    offset = x[0] - select_first_row(sites, "covariate_mean")
    if "covariate_variance" in sites:
        factor = jnp.diag(jnp.sqrt(select_first_row(sites, "covariate_variance")))
    else:
        factor = select_first_row(sites, "covariate_scale_tril")
    residuals = jnp.append(
        jnp.linalg.solve(factor, offset), (y[0] - coef[0] - coef[1:] @ x[0]) / noise**0.5
    )
    hyper = [
        "concentration",
        "noise_rate",
        "coef_precision",
        "covariate_rate",
        "covariate_precision",
    ]
    positive = [sites[name] for name in hyper] + [noise, jnp.diag(factor)]
    if "inner_concentration" in sites:
        inner = select_first_row(sites, "inner_concentration")
        positive += [inner, inner ** (components == components[0]).sum()]
    logs = jnp.log(jnp.concatenate([jnp.ravel(value) for value in positive]))
    shared = [(labels[:, None] == labels).mean() for labels in (outer, components)]
    return jnp.concatenate(
        [
            jnp.tanh(logs / 3),
            jnp.tanh(logs / 3) ** 2,
            jnp.tanh(coef / 3),
            jnp.tanh(residuals),
            jnp.tanh(residuals) ** 2,
            jnp.array([*shared, jnp.tanh(logs[0]) * shared[0], jnp.tanh(factor[1, 0])]),
        ]
    )


def build_state(model, sites, data, truncated):
    """Write a draw of the NumPyro model in the sampler's form."""
    scaling, slots = model.scaling, model.grid()
    prior = model.prior(scaling, len(data.order), slots.parents)
    indices = slots.components // slots.parents
    labels, parent = sites["cluster"], jnp.arange(slots.components, dtype=jnp.int32) // indices
    if prior.nested:
        labels = labels * indices + sites["inner_cluster"]
    if not truncated:
        used, labels = jnp.unique(labels, return_inverse=True, size=32)
        parent = parent[used]
    labels = jnp.pad(labels, (0, len(data.order) - len(labels))).astype(jnp.int32)
    moments = compute_row_moments(jnp.zeros((len(parent), data.rows.shape[1])))
    state = State(labels, parent, moments, prior, jnp.zeros(2, bool)).with_labels(data, labels)
    hypers = []
    for (kernel, selected), base in zip(model.kernels(scaling), prior.bases, strict=True):
        values = [sites[site.name] / site.unit for site in kernel.list_hyper_sites(selected)]
        hypers.append(base.hyper._replace(value=jnp.concatenate(values)))
    state = state.with_hypers(hypers)
    if prior.nested:
        return state.with_concentrations(sites["concentration"], sites["inner_concentration"])
    return state.with_concentrations(jnp.ones(()), sites["concentration"][None])


def get_snapshot_sites(model, snapshot):
    state, _, atoms = snapshot
    if not state.prior.nested:
        return model.get_site_values(
            model.scaling, GridDraw(state, None, state.parent[None], atoms)
        )
    # Lay the pool out as a grid in which every parent has a copy of every component.
    parents, components = state.num_parents, state.capacity
    state = state._replace(labels=state.parent[state.labels] * components + state.labels)
    copies = jax.tree.map(lambda array: jnp.concatenate([array] * parents), atoms.components)
    draw = GridDraw(
        state, None, jnp.zeros((parents, components)), atoms._replace(components=copies)
    )
    return model.get_site_values(model.scaling, draw)


def make_model(nested, full, truncated):
    kernel = bnp.FullGaussian() if full else bnp.DiagonalGaussian()
    shared = {
        "covariates": kernel,
        "concentration": CONCENTRATION,
        "truncation": 3 if truncated else WIDE,
    }
    if nested:
        return bnp.EDPMixture(inner_concentration=CONCENTRATION, **shared)
    return bnp.JointDPMixture(**shared)


def list_cases():
    quick = {(True, False, False, False)}
    for flags in np.ndindex(2, 2, 2, 2):
        nested, full, truncated, x64 = flags = tuple(map(bool, flags))
        # Every model and sampler meets both precisions; the kernels alternate between them.
        if full == (x64 != truncated):
            name = (
                ("edp" if nested else "dp")
                + "-full" * full
                + "-truncated" * truncated
                + "-x64" * x64
            )
            yield pytest.param(*flags, id=name, marks=[pytest.mark.slow] * (flags not in quick))


@pytest.mark.parametrize(("nested", "full", "truncated", "x64"), list(list_cases()))
def test_sweeps_preserve_the_joint_distribution(nested, full, truncated, x64):
    model = make_model(nested, full, truncated).with_priors_from(oracle.X, oracle.Y)
    with jax.enable_x64(x64):
        draws = jax.device_get(
            jax.jit(Predictive(model, num_samples=NUM_REPLICATES))(jax.random.key(0))
        )
    draws = {name: v.astype(float) if v.dtype.kind == "f" else v for name, v in draws.items()}

    def change(replicate):
        index, sites = replicate
        x, y = sites["x"], sites["y"]
        data = jax.tree.map(jnp.asarray, Data.from_rows(model.scaling.standardize(x, y)))
        state = build_state(model, sites, data, truncated)

        def step(state, iteration):
            key = fold_in(fold_in(jnp.uint64(0), index), iteration)
            if truncated:
                state, draw, _ = run_truncated_sweep(key, data, state, JointSchedule(6, 2, 2, 2))
                after = model.get_site_values(model.scaling, draw)
            else:
                state, snapshot, _ = run_sweep(key, data, state, JointSchedule(6, 2, 2, 2))
                after = get_snapshot_sites(model, snapshot)
            after |= {name: after[name][: len(y)] for name in after if name.endswith("cluster")}
            return state, compute_statistics(after, x, y)

        return lax.scan(step, state, jnp.arange(NUM_SWEEPS))[1][-1] - compute_statistics(
            sites, x, y
        )

    with jax.enable_x64(True):
        changes = np.asarray(
            jax.jit(lambda r: lax.map(change, r))((np.arange(NUM_REPLICATES), draws))
        )
    # The last statistic is a correlation, which the diagonal kernel lacks.
    np.testing.assert_array_less(0.01, changes[:, :-1].std(0))
    assert_mean(changes, 0.0, resolution=0.02)

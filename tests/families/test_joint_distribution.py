"""Geweke's test for every family, under a joint and under a conditional model.

Parameters and data come from the NumPyro model, and are then thinned, censored or hidden as a
user's might be. Sweeps on what is left must keep the joint distribution of the parameters and those
data.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from jax import lax
from numpyro import handlers

import numpyro_bnp as bnp
from numpyro_bnp.conjugate.base import compute_row_moments
from numpyro_bnp.conjugate.on_columns import unwrap_base
from numpyro_bnp.mcmc.rows import Data
from numpyro_bnp.models.schedules import ConditionalSchedule, JointSchedule
from numpyro_bnp.samplers.conditional import sweep as conditional
from numpyro_bnp.samplers.conditional.state import ConditionalState, HMCTuning, Observed
from numpyro_bnp.samplers.joint import sweep as joint
from numpyro_bnp.samplers.joint.impute import MissingData
from numpyro_bnp.samplers.joint.state import State
from numpyro_bnp.samplers.joint.truncated import run_truncated_sweep
from numpyro_bnp.utils.pytrees import take
from numpyro_bnp.utils.variates import fold_in, split, standard_normal
from numpyro_bnp.weights.process import Parameters
from tests.families.cases import build_gumbel_family
from tests.monte_carlo import assert_mean

pytestmark = [pytest.mark.slow, pytest.mark.compiles]

NUM_REPLICATES, NUM_SWEEPS, NUM_ROWS, PADDED = 1200, 3, 6, 32
rng = np.random.default_rng(0)
PLANE = rng.normal(3, 2, (NUM_ROWS, 2))
MIXED = np.column_stack([PLANE, np.eye(3)[[0, 1, 2] * 2, 1:], [0, 3, 1, 1, 2, 5]])
REAL, CODES = rng.normal(1, 0.5, NUM_ROWS), np.array([0, 2, 1, 1, 0, 2])
COUNTS, EXPOSURE = np.array([1, 7, 3, 0, 12, 4]), np.linspace(0.3, 1, NUM_ROWS)
CONCENTRATION = dist.Gamma(4.0, 5.0)

# A family, a response to freeze its priors on, and what happens to y before it is seen.
FAMILIES = {
    "probit": (bnp.Probit(), CODES % 2, None),
    "ordinal": (bnp.OrdinalProbit(), CODES, None),
    "multinomial": (bnp.Multinomial(), CODES, None),
    "poisson": (bnp.Poisson(), COUNTS, "thinned"),
    "negative_binomial": (bnp.NegativeBinomial(), COUNTS, "thinned"),
    "gamma": (bnp.Gamma(), np.exp(REAL / 2), None),
    "student_t": (bnp.StudentT(df=3), REAL, "open"),
    "censored": (bnp.Gaussian(), REAL, "intervals"),
    "log_normal": (bnp.LogNormal(coef_precision=4.0, shape=4.0), np.exp(REAL), None),
    "logit_normal": (bnp.LogitNormal(0.0, 30.0, 6.0, low=-1, high=3), REAL, None),
    "multivariate": (bnp.MultivariateGaussian(), np.column_stack([REAL, 50 * CODES + REAL]), None),
    "custom": (build_gumbel_family(2), REAL, None),
}


class Joint(NamedTuple):
    kind: type
    x: np.ndarray = PLANE
    options: dict = {}  # noqa: RUF012
    hidden: tuple = ()  # the missing cells
    is_truncated: bool = False


SOME_CELLS = (0, 0), (1, 0), (1, 1)
WITH_COUNTS = {"covariates": bnp.MixedKernel(counts=[4])}
JOINT = {
    "probit": Joint(bnp.EDPMixture, MIXED, WITH_COUNTS, (*SOME_CELLS, (0, 2), (0, 3), (0, 4))),
    "ordinal": Joint(bnp.JointDPMixture, options={"weights": [1]}),
    "multinomial": Joint(bnp.EDPMixture, options={"outer": "covariate"}),
    "poisson": Joint(bnp.EDPMixture, options={"discount": 0.3}, is_truncated=True),
    "negative_binomial": Joint(bnp.JointDPMixture, hidden=SOME_CELLS, is_truncated=True),
    "gamma": Joint(bnp.EDPMixture, options={"outer": "covariate"}, is_truncated=True),
    "student_t": Joint(bnp.JointDPMixture),
    "censored": Joint(bnp.EDPMixture),
    "log_normal": Joint(bnp.JointDPMixture, MIXED[:, :4], hidden=((0, 2), (0, 3), (1, 1))),
    "logit_normal": Joint(bnp.EDPMixture, options={"outer": "covariate"}, hidden=SOME_CELLS),
    "multivariate": Joint(bnp.EDPMixture, PLANE, {"covariates": bnp.FullGaussian()}, SOME_CELLS),
    "custom": Joint(bnp.JointDPMixture),
}
CONDITIONAL = {
    "probit": (bnp.NormalizedWeights, {"basis": "spline"}),
    "ordinal": (bnp.KernelStickBreaking, {}),
    "multinomial": (bnp.SingleWeightsDDP, {}),
    "poisson": (bnp.NormalizedWeights, {}),
    "negative_binomial": (bnp.LogitStickBreaking, {"weights": [1]}),
    "gamma": (bnp.OrderBasedDDP, {}),
    "student_t": (bnp.ProbitStickBreaking, {}),
    "censored": (bnp.NormalizedWeights, {}),
    "log_normal": (bnp.KernelStickBreaking, {}),
    "logit_normal": (bnp.OrderBasedDDP, {}),
    "multivariate": (bnp.NormalizedWeights, {"basis": "spline"}),
    "custom": (bnp.KernelStickBreaking, {}),
}


def resolve_model(name, kind, x, **options):
    family, y, coarsening = FAMILIES[name]
    model = kind(family=family, **options).with_priors_from(x, y)
    if coarsening in ("open", "intervals"):
        model.family = replace(model.family, _censoring=coarsening)
    return model


def as_seen(name, model, x, y):
    """Return a value of each y that the data reveal, and the sampler's rows, for all replicates."""
    coarsening, extras = FAMILIES[name][2], {}
    if coarsening == "thinned":
        y = np.random.default_rng(1).binomial(y, EXPOSURE)
        extras["exposure"] = np.tile(EXPOSURE, len(y))
    if coarsening in ("open", "intervals"):
        # Rows are right-censored at 1, left-censored at 1, rounded down, or left as they are.
        row = np.arange(NUM_ROWS)
        cases = [
            (row == 0) & (y > 1),
            (row == 1) & (y < 1),
            np.broadcast_to(row == 2, y.shape) & (coarsening == "intervals"),
        ]
        low, high = (
            np.select(cases, [1, -np.inf, np.floor(y)], y),
            np.select(cases, [np.inf, 1, np.ceil(y)], y),
        )
        y = np.where(np.isfinite(low), low, high)
        extras["bounds"] = np.column_stack([low.ravel(), high.ravel()])
    flat = 1.0 * y.reshape(-1, *y.shape[2:])
    rows = model.family.rows(model.scaling, x.reshape(len(flat), -1), flat, **extras)
    return y, rows.reshape(len(y), NUM_ROWS, -1)


def compute_bounded_statistics(values):
    """Signed logarithms keep the spread of values at any scale."""
    flat = jnp.concatenate([jnp.ravel(value)[:4] for value in values]).astype(float)
    signs, sizes = jnp.tanh(flat), jnp.tanh(jnp.log(jnp.abs(flat) + 1e-6) / 3)
    return jnp.concatenate([signs, sizes, sizes**2])


def trace_model(model, key, sites, *args):
    return handlers.trace(handlers.substitute(handlers.seed(model, key), sites)).get_trace(*args)


def get_site_values(trace):
    return {name: site["value"] for name, site in trace.items() if site["type"] == "sample"}


def run_replicates(function, *arguments):
    """Apply a function of a key of each kind, and of one entry of each argument."""

    def with_keys(each):
        index, *selected = each
        return function(fold_in(jnp.uint64(3), index), jax.random.key(index), *selected)

    with jax.enable_x64(True):
        return jax.device_get(
            jax.jit(lambda *a: lax.map(with_keys, a))(np.arange(NUM_REPLICATES), *arguments)
        )


def assert_unchanged(changes):
    assert np.isfinite(changes).all()
    assert (changes.std(0) > 0.01).mean() > 0.6
    assert_mean(changes, 0.0, resolution=0.05)


def build_hyperparameters(base, kernel, scaling, sites):
    value = jnp.asarray(base.hyper.value)
    for site in kernel.list_hyper_sites(scaling):
        if site.learned:
            value = value.at[site.part].set(sites[site.name] / site.unit)
    return base.hyper._replace(value=value)


@pytest.mark.parametrize("name", FAMILIES)
def test_under_a_joint_model(name):
    case = JOINT[name]
    options = {"concentration": CONCENTRATION, "truncation": 3 if case.is_truncated else 12}
    options |= {"inner_concentration": CONCENTRATION} if case.kind is bnp.EDPMixture else {}
    model = resolve_model(name, case.kind, case.x, **options, **case.options)
    scaling, slots, family = model.scaling, model.grid(), model.family
    kernels, indices = model.kernels(scaling), slots.components // slots.parents
    weight_covariates = np.array(scaling.layout.weight_covariates)

    def draw(key, random_key):
        """A generic family's atoms come from the sampler's prior, which must be the model's."""
        first, second, third = jax.random.split(random_key, 3)
        trace = trace_model(model, first, {}, case.x)
        sites = independent = get_site_values(trace)
        x = jnp.asarray(case.x).at[:, weight_covariates].set(trace["x"]["fn"].sample(second))
        prior = jax.tree.map(jnp.asarray, model.prior(scaling, PADDED, slots.parents))
        labels = (
            sites["cluster"] * indices + sites["inner_cluster"]
            if prior.nested
            else sites["cluster"]
        )
        state = State(
            labels, jnp.arange(slots.components) // indices, None, prior, jnp.zeros(2, bool)
        )
        pairs = zip(prior.bases, kernels[:: -1 if prior.is_reversed else 1], strict=True)
        state = state.with_hypers(
            [build_hyperparameters(base, *kernel, sites) for base, kernel in pairs]
        )
        inner = sites["inner_concentration"] if prior.nested else sites["concentration"][None]
        state = state.with_concentrations(sites["concentration"], inner)
        if family.is_generic:
            size = slots.parents if prior.response_on_parents else slots.components
            state = state._replace(atoms=unwrap_base(state.prior.response).draw_prior(key, size))
            selected = family.get_site_values(kernels[-1][1], state.atoms)
            sites = sites | {
                name: value.reshape(sites[name].shape) for name, value in selected.items()
            }
        y = trace_model(model, third, {k: v for k, v in sites.items() if k not in "xy"}, x)["y"][
            "value"
        ]

        def by_row(sites):
            depths = {
                k: sum("component" in p.name for p in trace[k]["cond_indep_stack"]) for k in sites
            }
            index = sites["cluster"], sites.get("inner_cluster")
            return {
                k: v[index[: depths[k]]] for k, v in sites.items() if depths[k] and "inner" not in k
            }

        return state, by_row(sites), by_row(independent), x, y

    def statistics(state, atoms, x, y):
        components, kernel = state.labels[:NUM_ROWS], kernels[0][0]
        together = [
            (each[:, None] == each).mean() for each in (components, state.parent[components])
        ]
        concentrations = (
            state.prior.inner_concentration.value[state.parent[components[0]]],
            state.prior.concentration.value,
        )
        fits = (
            family.distribution(atoms, x).log_prob(y),
            kernel.distribution(atoms).log_prob(x[:, weight_covariates]),
        )
        first_row = [atoms[key][0] for key in sorted(atoms)]
        return compute_bounded_statistics(
            [
                *together,
                *concentrations,
                *state.prior.hyper_values,
                *fits,
                *first_row,
                x[0],
                x[0, -1],
                x[1, :2],
            ]
        )

    def change(key, _, state, atoms, x, y, rows):
        data = jax.tree.map(jnp.asarray, Data.from_rows(rows, False, family.is_generic))
        labels = state.labels
        if not case.is_truncated:
            used, labels = jnp.unique(labels, return_inverse=True, size=24)
            retained = state.atoms if state.prior.response_on_parents else take(state.atoms, used)
            state = state._replace(parent=state.parent[used], atoms=retained)
        labels = jnp.pad(labels, (0, PADDED - NUM_ROWS)).astype(jnp.int32)
        state = state._replace(parent=state.parent.astype(jnp.int32)).with_labels(data, labels)
        device_missing = jax.tree.map(jnp.asarray, missing_data)
        start = state._replace(imputed_values=missing_data and device_missing.read(data))

        def step(state, index):
            arguments = (
                fold_in(key, 9 + index),
                data,
                state,
                JointSchedule(6, 2, 2, 2),
                device_missing,
            )
            state, snapshot, _ = (run_truncated_sweep if case.is_truncated else joint.run_sweep)(
                *arguments
            )
            return state, (snapshot.state, snapshot.atoms)

        end, drawn = take(lax.scan(step, start, jnp.arange(NUM_SWEEPS))[1], -1)
        after = {}
        for (kernel, selected), each in zip(kernels, drawn.by_component(end), strict=True):
            after |= kernel.get_site_values(selected, take(each, end.labels[:NUM_ROWS]))
        filled = (
            device_missing.write_values(data, end.imputed_values) if missing_data else data
        ).rows[:NUM_ROWS, 1 : 1 + x.shape[1]]
        new_x = jnp.round(scaling.center[: x.shape[1]] + scaling.scale[: x.shape[1]] * filled, 9)
        return statistics(end, after, new_x, y) - statistics(start, atoms, x, y)

    states, atoms, independent, x, y = run_replicates(draw)
    y, rows = as_seen(name, model, x, y)
    pattern = np.zeros(rows.shape[1:])
    for row, column in case.hidden:
        pattern[row, 1 + column] = np.nan
    missing_data = MissingData.from_rows(pattern, PADDED)
    assert_same_prior(atoms, independent)
    assert_unchanged(run_replicates(change, states, atoms, x, y, rows))


def assert_same_prior(ours, theirs):
    summaries = [
        np.asarray(jax.vmap(lambda sites: compute_bounded_statistics(sites.values()))(s))
        for s in (ours, theirs)
    ]
    assert_mean(summaries[0] - summaries[1], 0.0, resolution=0.05)


@pytest.mark.parametrize("name", FAMILIES)
def test_under_a_conditional_model(name):
    kind, options = CONDITIONAL[name]
    x = PLANE[:, :1].copy() if "basis" in options else PLANE.copy()
    model, size = resolve_model(name, kind, x, truncation=4, **options), 4
    scaling, family = model.scaling, model.family

    def draw(key, random_key):
        target, keys = jax.tree.map(jnp.asarray, model.target(PADDED)), split(key, 4)
        independent, process = (
            get_site_values(trace_model(model, random_key, {}, x)),
            target.weight_process,
        )
        shared = process.draw_shared(keys[0])
        parameters = Parameters(
            process.draw_component_params(keys[1], shared, size), shared, jnp.int32(size)
        )
        loc, scale = target.basis.get_hyper_prior()
        basis_hyper = loc + scale * standard_normal(keys[2], loc.shape)
        hyper = build_hyperparameters(family.base(scaling, 0), family, scaling, independent).value
        hyper = jnp.insert(hyper, np.full(target.basis.num_features, target.features.start), 1.0)
        base = target.build_base(target.with_basis_hyper(hyper, basis_hyper))
        if family.is_generic:
            atoms = base.draw_prior(keys[3], size)
        else:
            atoms = base.draw(
                keys[3], base.condition(compute_row_moments(jnp.zeros((size, base.width))))
            )
        tuning = HMCTuning.initial(process, parameters)._replace(log_step=jnp.log(0.15))
        flags = 0.0, 0.0, jnp.zeros(2, bool)
        state = ConditionalState(
            None, parameters, atoms, base.hyper.value, basis_hyper, tuning, *flags
        )
        sites = get_site_values(
            trace_model(model, jax.random.fold_in(random_key, 1), model.get_site_values(state), x)
        )
        labels = jnp.pad(sites["cluster"], (0, PADDED - NUM_ROWS)).astype(jnp.int32)
        return state._replace(labels=labels), sites, independent

    def statistics(state, y):
        labels = state.labels[:NUM_ROWS]
        sites = model.get_site_values(state._replace(labels=labels))
        trace = trace_model(model, 0, sites, x, y)
        fits = [trace[key]["fn"].log_prob(trace[key]["value"]) for key in ("cluster", "y")]
        of_first_row = [v[labels[0]] if v.shape[:1] == (size,) else v for v in sites.values()]
        return compute_bounded_statistics(
            [(labels[:, None] == labels).mean(), *fits, *of_first_row, state.atoms[-1]]
        )

    def change(key, _, state, y, rows):
        target = jax.tree.map(jnp.asarray, model.target(PADDED))
        observed = Observed.from_data(target, Data.from_rows(rows, False, family.is_generic))
        schedule = ConditionalSchedule(3.0, 4.0, 3.0)

        def step(index, state):
            return conditional.run_sweep(
                fold_in(key, 9 + index), target, observed, state, schedule, False
            )[0]

        both = jax.tree.map(
            lambda *each: jnp.stack(each), state, lax.fori_loop(0, NUM_SWEEPS, step, state)
        )
        return jnp.diff(lax.map(lambda state: statistics(state, y), both), axis=0)[0]

    states, sites, independent = run_replicates(draw)
    y, rows = as_seen(name, model, np.tile(x, (NUM_REPLICATES, 1, 1)), sites["y"])
    assert_same_prior(sites, independent)
    assert_unchanged(run_replicates(change, states, y, rows))

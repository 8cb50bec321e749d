"""Each move preserves the model's joint distribution of parameters, labels and data."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpyro import handlers

from numpyro_bnp.samplers.numpyro_model import birth_death, sweep
from numpyro_bnp.samplers.numpyro_model.analyzer import ModelStructureAnalyzer
from numpyro_bnp.samplers.numpyro_model.labels import relabel_block
from numpyro_bnp.samplers.numpyro_model.metropolis import Point
from numpyro_bnp.samplers.numpyro_model.nuts import IterationInfo, NutsOptions, NutsTuning
from numpyro_bnp.samplers.numpyro_model.parameters import update_parameters
from numpyro_bnp.samplers.numpyro_model.plan import make_plan
from numpyro_bnp.samplers.numpyro_model.program import Program
from numpyro_bnp.samplers.numpyro_model.reorder import can_reorder, reorder
from numpyro_bnp.samplers.numpyro_model.reparent import can_reparent, reparent
from numpyro_bnp.utils.variates import to_splitmix_key
from tests.monte_carlo import MAX_Z
from tests.samplers.numpyro_model import models

X = jnp.linspace(-1.5, 1.5, 8)
NUM_REPLICATES = 3000
slow = pytest.mark.slow


def simulate(model, key):
    inputs = {} if model is models.edp else {"x": X}
    trace = handlers.trace(handlers.seed(model, key)).get_trace(**inputs)
    values = {name: site["value"] for name, site in trace.items() if site["type"] == "sample"}
    return inputs | {name: values.pop(name) for name in "xy" if name in values}, values


def compute_features(model, data, values):
    """Bounded functions of every site's value and density, from the model without the sampler."""
    trace = handlers.trace(handlers.substitute(model, values)).get_trace(**data)
    found = []
    for name, site in trace.items():
        if site["type"] == "sample":
            found.append(jnp.arctan(site["fn"].log_prob(site["value"]) / 3).mean())
        if name in values and site["type"] == "sample":
            value = site["value"].ravel()
            flat = jnp.arctan(value / 2)
            found += [flat[0], flat[-1], flat.mean(), (flat**2).mean()]
            if site["fn"].support.is_discrete:
                found.append((value[:, None] == value).mean())
    return jnp.stack(found)


def list_moves(program, plan, tuning):
    """Return each move with its repeats. A move gives a point, and whether its checks passed."""

    def parameters(key, point):
        iteration_info = IterationInfo(jnp.int32(1), jnp.int32(0))
        result = update_parameters(
            key, program, plan, point.position, tuning, iteration_info, NutsOptions()
        )
        return result[0], result[-1]

    def labels(block, key, point):
        tries = sweep.list_marginal_proposals(program, plan, block, tuning.scales)
        point, infos = relabel_block(key, program, block, point, tries)
        return point, infos[f"labels_{block[0].name}"].acceptances == 1

    def unchecked(move, *known):
        return lambda key, point: (move(key, program, *known, point)[0], True)

    moves = {"parameters": (parameters, 4)}
    moves |= {f"labels {block[0].name}": (partial(labels, block), 10) for block in plan.blocks}
    for each in plan.components:
        if can_reorder(each):
            moves[f"reorder {each.labels[0]}"] = unchecked(reorder, each), 6
        if each.outer and can_reparent(outer := plan.find_components(each.outer), each):
            moves["reparent"] = unchecked(reparent, outer, each), 6
    return moves


def compute_changes_by_move(model):
    """Run every move from independent joint draws, and return the changes in the features."""
    draw = jax.jit(partial(simulate, model))
    analyzer = ModelStructureAnalyzer(Program(model, (), draw(jax.random.key(1))[0]))
    plan, rng = make_plan(analyzer), np.random.default_rng(0)
    tuning = NutsTuning.initial(plan, analyzer.center)
    uneven = jax.tree.map(lambda like: rng.normal(0, 0.5, like.shape), tuning.scales)
    tuning, plan = jax.tree.map(jnp.asarray, (tuning._replace(scales=uneven), plan))

    def replicate(key):
        data, values = draw(key)
        program = Program(model, (), data)
        run = program.run(None, values)
        start, changes, passed = Point(run.position, run.terms), {}, []
        for name, (move, repeats) in list_moves(program, plan, tuning).items():
            keys = jax.random.split(to_splitmix_key(jax.random.fold_in(key, 99)), repeats)
            point, checks = lax.scan(lambda point, key, move=move: move(key, point), start, keys)
            moved = {site: program.at(point.position).values[site] for site in values}
            changes[name] = compute_features(model, data, moved) - compute_features(
                model, data, values
            )
            passed.append(checks.all())
        return changes, jnp.array(passed).all()

    keys = jax.random.split(jax.random.key(0), NUM_REPLICATES)
    return jax.device_get(jax.jit(partial(lax.map, replicate))(keys))


def compute_max_z(changes):
    error = changes.std(0) / np.sqrt(len(changes))
    return np.max(np.abs(changes.mean(0)) / (error + 1e-6))


@pytest.mark.parametrize(
    ("model", "moves"),
    [
        (models.student_t, ["labels z", "reorder z"]),
        *(
            pytest.param(model, moves, marks=slow)
            for model, moves in [
                (models.edp, ["labels z", "reorder s", "reorder z", "reparent"]),
                (models.random_effects, ["labels z", "reorder z"]),
                (models.normalized_weights, ["labels z", "reorder z"]),
                (models.logit_sticks, ["labels z", "reorder z"]),
                (models.pitman_yor, ["labels z", "reorder z"]),
                (models.weights_elsewhere, ["labels z"]),
                (models.hierarchical_dp, ["labels z", "reorder z"]),
                (models.nested_dp, ["labels z", "reorder s", "reorder z"]),
            ]
        ),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_each_move_keeps_the_joint_distribution(model, moves):
    changes, passed = compute_changes_by_move(model)
    assert sorted(changes) == sorted(["parameters", *moves])
    assert passed.mean() > 0.999
    for move, change in changes.items():
        assert (np.abs(change) > 1e-3).any(1).mean() > 0.2, f"{move} hardly moves"
        assert compute_max_z(change) < MAX_Z, move


@slow
def test_a_wrong_ratio_for_split_and_merge_is_caught(monkeypatch):
    right = birth_death.split_or_merge

    def wrong(*args, **kwargs):
        position, log_ratio = right(*args, **kwargs)
        return position, log_ratio + 1

    monkeypatch.setattr(birth_death, "split_or_merge", wrong)
    assert compute_max_z(compute_changes_by_move(models.poisson)[0]["labels z"]) > MAX_Z

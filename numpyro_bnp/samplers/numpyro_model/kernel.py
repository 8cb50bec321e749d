"""Any NumPyro model under `PartitionGibbs`."""

import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray
from numpyro.infer.gibbs import GIBBS_SITES_KWARG

from numpyro_bnp.samplers.numpyro_model import sweep
from numpyro_bnp.samplers.numpyro_model.analyzer import ModelStructureAnalyzer
from numpyro_bnp.samplers.numpyro_model.nuts import IterationInfo, NutsOptions, Trajectory
from numpyro_bnp.samplers.numpyro_model.plan import Plan, make_plan
from numpyro_bnp.samplers.numpyro_model.program import Program
from numpyro_bnp.samplers.numpyro_model.start import Starts, check_possible, start
from numpyro_bnp.samplers.report import Report


class StructureWarning(UserWarning):
    """The model lacks a structure that makes sampling fast. Its draws are still right."""


class CustomKernel:
    def __init__(self, model: Callable, options: NutsOptions) -> None:
        self.model, self.options = model, options

    def build_initializer(self, init_params: Any, args: tuple, kwargs: dict) -> Callable:
        """Study the model and its data now, even if the caller is tracing."""
        given = frozenset(kwargs.get(GIBBS_SITES_KWARG, ()))
        model_kwargs = {name: value for name, value in kwargs.items() if name != GIBBS_SITES_KWARG}
        with jax.core.eval_context():
            analyzer = ModelStructureAnalyzer(
                Program(self.model, args, model_kwargs, splits_labels=not given), not given
            )
            _check_sites(analyzer, given, init_params or {})
            if not init_params:
                check_possible(analyzer)
            plan = make_plan(analyzer, given)
            starts = Starts.from_plan(analyzer, plan)
        _warn_of_slow_path(plan)
        program = Program(self.model, args, kwargs, free_sites=plan.free_sites)

        def begin(key: PRNGKeyArray, init_params: Any) -> tuple[Report, sweep.Chain]:
            chain = start(key, program, plan, starts, init_params or {})
            infos = sweep.build_empty_infos(program, chain)
            outcome = sweep.Outcome(Trajectory.none(), jnp.array(True), jnp.zeros((), int), infos)
            return _build_report(program, chain, outcome), chain

        return begin

    def step(
        self,
        key: PRNGKeyArray,
        chain: sweep.Chain,
        iteration_info: tuple,
        args: tuple,
        kwargs: dict,
    ) -> tuple[Report, sweep.Chain]:
        program = Program(self.model, args, kwargs, free_sites=chain.plan.free_sites)
        chain, outcome = sweep.run_sweep(
            key, program, chain, IterationInfo(*iteration_info), self.options
        )
        drawing = program._replace(free_key=jax.random.fold_in(key, 1))
        return _build_report(drawing, chain, outcome), chain


def _build_report(program: Program, chain: sweep.Chain, outcome: sweep.Outcome) -> Report:
    position, components = chain.position, chain.plan.clusterings
    occupied = [each.counts(position) > 0 for each in components] or [jnp.ones((1, 1), bool)]
    full = [
        at[:, -1].any() for at, each in zip(occupied, components, strict=False) if each.truncates
    ]
    return Report(
        {name: jnp.asarray(value) for name, value in program.at(position).values.items()},
        occupied[0].sum(),
        occupied[-1].sum(),
        jnp.array([False, *full]).any(),
        *outcome.trajectory,
        outcome.checks_passed,
        outcome.num_jumps,
        outcome.moves,
    )


def _check_sites(
    analyzer: ModelStructureAnalyzer, given: frozenset[str], init_params: dict
) -> None:
    sites = {info.site: info for info in analyzer.site_info.values()}
    if unknown := sorted(set(init_params) - {*sites, *analyzer.program.free_sites}):
        raise ValueError(f"init_params has {unknown}, which are not latent sites of the model")
    others = [name for name, info in sites.items() if not (info.is_label or name in given)]
    if given and others:
        raise ValueError(f"as a block of Gibbs, PartitionGibbs updates only labels, not {others}")


def _warn_of_slow_path(plan: Plan) -> None:
    for name, _ in plan.linked:
        warnings.warn(
            f"The elements of the site {name!r} depend on each other given the rest of the model, "
            "so they are drawn one at a time, which is slow for many rows.",
            StructureWarning,
            stacklevel=1,
        )

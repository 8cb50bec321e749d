"""Latent sites that no data depend on, such as imputations. They are drawn from the prior.

As part of the chain's state, a row's imputed response would keep its label from moving.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jaxtyping import Array
from numpyro import handlers
from numpyro.ops.provenance import eval_provenance

from numpyro_bnp.families.numpyro_components import unwrap_distribution
from numpyro_bnp.samplers.numpyro_model.coordinate_priors import (
    build_placeholder,
    can_sample,
    compute_elementwise_log_prob,
)
from numpyro_bnp.samplers.numpyro_model.program import Program, check_supported


def find_free_sites(program: Program) -> tuple[str, ...]:
    drawable: dict[str, bool] = {}  # for each latent site, in the model's order

    def run(values: dict[str, Array]) -> dict[str, dict[str, Any]]:
        def fill(site: dict[str, Any]) -> Array | None:
            check_supported(site)
            if site["type"] != "sample" or site["value"] is not None:
                return None
            base = unwrap_distribution(site["fn"], dist.MaskedDistribution)
            drawable[site["name"]] = site["scale"] is None and can_sample(base)
            return values[site["name"]] if values else build_placeholder(site)

        model = handlers.trace(handlers.substitute(program.model, substitute_fn=fill))
        sites = model.get_trace(*program.args, **program.kwargs)
        return {name: site for name, site in sites.items() if site["type"] == "sample"}

    def latent_values() -> dict[str, Array]:
        return {name: site["value"] for name, site in run({}).items() if name in drawable}

    def terms(**values: Array) -> dict[str, Array]:
        sites = run(values).items()
        return {name: jnp.asarray(compute_elementwise_log_prob(s, s["value"])) for name, s in sites}

    needs, free = eval_provenance(terms, **jax.eval_shape(latent_values)), list[str]()
    for name in reversed(drawable):
        if drawable[name] and all(t in (name, *free) for t in needs if name in needs[t]):
            free.append(name)
    return tuple(free) if len(free) < len(drawable) else ()

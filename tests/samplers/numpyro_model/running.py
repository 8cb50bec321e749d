import jax
import numpy as np
from numpyro.infer import MCMC

import numpyro_bnp as bnp


def run(model, *data, draws, warmup=200, start=None, kernel=None, **options):
    kernel = kernel or bnp.PartitionGibbs(model)
    mcmc = MCMC(kernel, num_warmup=warmup, num_samples=draws, progress_bar=False, **options)
    fields = ("checks_passed",) if isinstance(kernel, bnp.PartitionGibbs) else ()
    mcmc.run(jax.random.key(0), *data, init_params=start, extra_fields=fields)
    jax.effects_barrier()
    return mcmc


def compute_coclustering(labels):
    """Return, for each pair of elements, whether they share a label."""
    first, second = np.triu_indices(labels.shape[-1], 1)
    return np.asarray(labels[..., first] == labels[..., second])

"""Models as users would write them. `size` is the truncation."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import logsumexp
from numpyro import handlers, plate, sample

import numpyro_bnp as bnp


def dp_weights(size, name="log_w"):
    alpha = sample(f"{name}_alpha", dist.Gamma(2.0, 2.0))
    return sample(name, bnp.StickBreakingLogWeights(alpha, size))


def student_t(x, y=None, size=5):
    log_w = dp_weights(size)
    with plate("component", size):
        intercept = sample("intercept", dist.Normal(0.0, 2.0))
        slope = sample("slope", dist.Normal(0.0, 1.0))
        scale = sample("scale", dist.LogNormal(-0.5, 0.5))
    with plate("row", len(x)):
        z = sample("z", dist.Categorical(logits=log_w))
        sample("y", dist.StudentT(4.0, intercept[z] + slope[z] * x, scale[z]), obs=y)


def poisson(x, y=None, size=5):
    log_w = dp_weights(size)
    rate = sample("rate", dist.Gamma(2.0, 0.2).expand([size]).to_event(1))
    with plate("row", len(x)):
        z = sample("z", dist.Categorical(logits=log_w))
        sample("y", dist.Poisson(rate[z]), obs=y)


def _edp_atoms(size, inner_size):
    with plate("outer", size, dim=-1):
        level = sample("level", dist.Normal(0.0, 2.0))
        scale = sample("scale", dist.LogNormal(-0.5, 0.5))
    return level, scale, sample("center", dist.Normal(0.0, 3.0).expand([size, inner_size]))


def edp(x=None, y=None, size=4, inner_size=4, num_rows=8):
    log_w = dp_weights(size)
    with plate("set", size):
        log_v = dp_weights(inner_size, "log_v")
    level, scale, center = _edp_atoms(size, inner_size)
    with plate("row", num_rows if x is None else len(x)):
        z = sample("z", dist.Categorical(logits=log_w))
        s = sample("s", dist.Categorical(logits=log_v[z]))
        x = sample("x", dist.Normal(center[z, s], 0.7), obs=x)
        sample("y", dist.Normal(level[z], scale[z]), obs=y)


def square_edp(x, y=None, size=3, inner_size=4, flat=False):
    inner = sample("inner", dist.Gamma(2.0, 2.0).expand([size]))
    log_w = sample("log_w", bnp.SquareBreakingLogWeights(1.0, inner, (size, inner_size)))
    level, scale, center = _edp_atoms(size, inner_size)
    with plate("row", len(x)):
        if flat:
            z, s = jnp.divmod(sample("z", dist.Categorical(logits=log_w.ravel())), inner_size)
        else:
            z = sample("z", dist.Categorical(logits=logsumexp(log_w, -1)))
            s = sample("s", dist.Categorical(logits=log_w[z]))
        sample("y", dist.Normal(level[z] + center[z, s] * x, scale[z]), obs=y)


def groups_of(x, num_groups):
    return np.arange(len(x)) * 7 % num_groups


def random_effects(x, y=None, size=5, num_groups=4):
    log_w = dp_weights(size)
    slope = sample("slope", dist.Normal(0.0, 1.0))
    scale = sample("spread", dist.LogNormal(0.5, 0.3))
    with plate("component", size):
        effect = sample("effect", dist.Normal(0.0, scale))
    with plate("group", num_groups):
        z = sample("z", dist.Categorical(logits=log_w))
    with plate("row", len(x)):
        sample("y", dist.Bernoulli(logits=effect[z[groups_of(x, num_groups)]] + slope * x), obs=y)


def _levels_given(labels, x, y, size):
    with plate("component", size):
        level = sample("level", dist.Normal(0.0, 2.0))
        scale = sample("scale", dist.LogNormal(-0.5, 0.5))
    with plate("row", len(x)):
        z = sample("z", labels)
        sample("y", dist.Normal(level[z], scale[z]), obs=y)


def normalized_weights(x, y=None, size=5):
    log_w = dp_weights(size)
    center = sample("center", dist.Normal(0.0, 1.0).expand([size]))
    _levels_given(bnp.NormalizedWeightsLabels(log_w, dist.Normal(center, 0.5), x), x, y, size)


def logit_sticks(x, y=None, size=5):
    coef = sample("coef", dist.Normal(0.0, 1.5).expand([size - 1, 2]))
    _levels_given(bnp.LogitStickLabels(coef[:, 0] + coef[:, 1] * x[:, None]), x, y, size)


def pitman_yor(x, y=None, size=5):
    discount = sample("discount", dist.Uniform(0.0, 0.6))
    log_w = sample("log_w", bnp.StickBreakingLogWeights(0.7, size, discount))
    _levels_given(dist.Categorical(logits=log_w), x, y, size)


def sticks_by_hand(x, y=None, size=5):
    alpha = sample("alpha", dist.Exponential(1.0))
    with plate("stick", size - 1):
        v = sample("v", dist.Beta(1.0, alpha))
    weights = jnp.append(v, 1) * jnp.append(1, jnp.cumprod(1 - v))
    _levels_given(dist.Categorical(numpyro.deterministic("weights", weights)), x, y, size)


def finite(x, y=None, size=3):
    _levels_given(dist.Categorical(sample("w", dist.Dirichlet(jnp.ones(size)))), x, y, size)


def weights_elsewhere(x, y=None, size=4):
    log_w = dp_weights(size)
    level = sample("level", dist.Normal(0.0, 2.0).expand([size]))
    with plate("row", len(x)):
        z = sample("z", dist.Categorical(logits=log_w))
        sample("y", dist.Normal(level[z] + 3 * jnp.exp(log_w[0]) * x, 0.7), obs=y)


def shared_atoms(x, y=None, size=4):
    """Two label sites choose among the same components, and a third switches the noise."""
    log_w = dp_weights(size)
    level = sample("level", dist.Normal(0.0, 2.0).expand([size]))
    first = sample("first", dist.Categorical(logits=log_w).expand([3]))
    second = sample("second", dist.Categorical(logits=log_w).expand([len(x) - 3]))
    outlier = sample("wild", dist.Bernoulli(0.2).expand([len(x)]))
    sample("y", dist.Normal(level[jnp.append(first, second)], 0.5 + 2 * outlier), obs=y)


def masked(x, y=None, size=5):
    log_w = dp_weights(size)
    level = sample("level", dist.Normal(0.0, 2.0).expand([size]))
    with plate("row", len(x)):
        z = sample("z", dist.Categorical(logits=log_w))
        with handlers.mask(mask=np.arange(len(x)) % 3 > 0):
            sample("y", dist.Normal(level[z], 0.5), obs=y)


def hierarchical_dp(x, y=None, size=5, num_groups=2):
    top = dp_weights(size, "top")
    with plate("group", num_groups):
        log_w = sample("log_w", bnp.StickBreakingLogWeights.hierarchical(3.0, top))
    _levels_given(dist.Categorical(logits=log_w[groups_of(x, num_groups)]), x, y, size)


def nested_dp(x, y=None, size=3, inner_size=4, num_groups=3):
    log_w = dp_weights(size)
    log_v = sample("log_v", bnp.StickBreakingLogWeights(1.0, inner_size).expand([size]))
    level = sample("level", dist.Normal(0.0, 2.0).expand([size, inner_size]))
    with plate("group", num_groups):
        z = sample("z", dist.Categorical(logits=log_w))[groups_of(x, num_groups)]
    with plate("row", len(x)):
        s = sample("s", dist.Categorical(logits=log_v[z]))
        sample("y", dist.Normal(level[z, s], 0.7), obs=y)

"""The built-in samplers, by the `sampler_name` that a model declares."""

from numpyro_bnp.data.memory import check_memory
from numpyro_bnp.data.training import TrainingSet
from numpyro_bnp.models.built_in import BuiltInModel
from numpyro_bnp.samplers.conditional.sampler import ConditionalSampler
from numpyro_bnp.samplers.grouped.sampler import GroupedSampler
from numpyro_bnp.samplers.joint.sampler import JointSampler
from numpyro_bnp.samplers.restricted.sampler import RestrictedSampler
from numpyro_bnp.samplers.sampler import Sampler, Setup, SiteSampler
from numpyro_bnp.utils.hardware import get_default_device

SITE_SAMPLERS: dict[str, type[SiteSampler]] = {
    "joint": JointSampler,
    "conditional": ConditionalSampler,
}
SAMPLERS: dict[str, type[Sampler]] = {
    **SITE_SAMPLERS,
    "grouped": GroupedSampler,
    "restricted": RestrictedSampler,
}
_COPIES = 8  # of the rows, and of a conditional model's matrix of weights


def set_up(model: BuiltInModel, training: TrainingSet) -> Setup:
    num_rows, width = training.x.shape
    per_row = _COPIES * (width + 2 + getattr(model, "num_components", 0))
    for device in None, get_default_device():
        description = f"a fit to {num_rows:,} rows"
        check_memory(description, num_rows * per_row, "fit a sample of the rows", device)
    return SAMPLERS[model.sampler_name].set_up(model, training)

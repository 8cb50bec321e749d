"""Which kind of device the code now being traced will run on."""

import jax


def get_default_device() -> jax.Device:
    device = jax.config.jax_default_device
    return device if isinstance(device, jax.Device) else jax.local_devices(backend=device)[0]


def is_on_cpu() -> bool:
    selected = jax.config.jax_default_device or jax.default_backend()
    return getattr(selected, "platform", selected) == "cpu"

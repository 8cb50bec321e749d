"""Compile programs that run once or twice, where optimizing them costs more than it saves."""

import jax


def jit_without_optimization(function):
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})


def compute(function, *args):
    """Run as one program, and return NumPy arrays."""
    return jax.device_get(jit_without_optimization(function)(*args))

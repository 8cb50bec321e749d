"""The package version. It is in the source so that a checkout imports without installation."""

__version__ = "0.5.0"

"""Periodic saves of a run, from which the same call to `fit` resumes."""

import time
import warnings
from collections.abc import Callable
from pathlib import Path

from numpyro_bnp.families.custom import CustomFamily
from numpyro_bnp.families.priors import check_numbers
from numpyro_bnp.infer.run import Run
from numpyro_bnp.storage import files, netcdf
from numpyro_bnp.storage.data_schema import encode_data
from numpyro_bnp.storage.model_schema import encode_model


class CheckpointWarning(UserWarning):
    """A checkpoint could not be written. The fit itself is unaffected."""


class Checkpoint:
    """Saves a run to `path` at intervals of `seconds`. Does nothing if `path` is None."""

    def __init__(self, path: files.PathLike | None, seconds: float) -> None:
        check_numbers("checkpoint_seconds", seconds, 0, positive=False)
        self._path = None if path is None else Path(path).expanduser().resolve()
        self._seconds, self._last = seconds, time.monotonic()
        self._has_failed = False
        if self._path is not None:
            netcdf.validate_output_path(self._path)

    def restore(self, run: Run) -> Run:
        """Return the run with the file's progress. Another run's file is never overwritten."""
        if self._path is None or not self._path.exists():
            return run
        family = run.resolved.family if isinstance(run.resolved.family, CustomFamily) else None
        # The file's formula is never evaluated: the run continues with the caller's.
        saved = files.read(self._path, family, trust_formula=True)
        options = {
            name: [getattr(each.request, name) for each in (run, saved)]
            for name in run.request._fields[:4]
        }
        for name, (expected, actual) in (_compute_checksums(run, saved) | options).items():
            if expected != actual:
                raise ValueError(
                    f"the checkpoint {str(self._path)!r} is from a fit with different {name}; "
                    "give another path, or delete the file"
                )
        saved.check_state()
        return run._replace(seconds=saved.seconds, samples=saved.samples, progress=saved.progress)

    def save_if_due(self, run: Callable[[], Run]) -> None:
        if self._path is not None and time.monotonic() - self._last >= self._seconds:
            self.save(run())

    def save(self, run: Run) -> None:
        """Write the file. A failure, such as a full disk, only warns, so no draws are lost."""
        if self._path is None:
            return
        try:
            files.write(self._path, run)
            self._has_failed = False
        except Exception as error:  # h5py raises several types besides OSError
            if not self._has_failed:
                warnings.warn(
                    f"The checkpoint {str(self._path)!r} could not be written: {error}. "
                    "Sampling is unaffected; call fit.save() with another path.",
                    CheckpointWarning,
                    skip_file_prefixes=(str(Path(__file__).parent.parent),),
                )
            self._has_failed = True
        self._last = time.monotonic()


def _compute_checksums(*runs: Run) -> dict[str, list]:
    """Return the checksums of each run's data and model.

    The formula is omitted, since its encoding depends on the format version and the sampler uses
    only x.
    """
    checksums: dict[str, list] = {"data": [], "model": []}
    for run in runs:
        parts = encode_data(run.training), encode_model(run.resolved, run.resolved)
        for name, datasets in zip(checksums, parts, strict=True):
            checksums[name].append(netcdf.compute_checksum(netcdf.convert_to_groups(datasets)))
    return checksums

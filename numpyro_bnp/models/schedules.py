"""How often each move runs in a sweep. A model declares its own schedule."""

from typing import NamedTuple, Self

MAX_VISITS = 256


_MAX_URN_ROWS = 20_000  # above this row count, no move updates one row at a time
URN_RUN = 16  # rows per run, to amortize the urn's setup cost


class JointSchedule(NamedTuple):
    """How often each collapsed move runs in a sweep, on average."""

    urn_rows: float
    split_merge_rounds: float
    reparented_components: float
    regroupings: float

    @classmethod
    def default(
        cls, num_rows: int, num_covariates: int, is_generic: bool = False, is_full: bool = False
    ) -> Self:
        """Schedule more collapsed moves if clusters have many parameters and few rows.

        A split-merge round costs several blocked updates per row, so large data get fewer rounds.
        So do multivariate normal clusters (`is_full`), which are few and costly to integrate out.
        A generic family's regressions are created and removed mostly by re-parenting components.
        """
        rounds = (1 + (num_covariates > 7)) * min(1, max(0.25, 1000 / num_rows))
        visits = 1.0 * min(URN_RUN * max(num_covariates, 1), MAX_VISITS)
        visits *= num_rows <= _MAX_URN_ROWS
        if is_full and not is_generic:
            visits, rounds = visits / 8, 0.1
        return cls(float(visits), float(rounds), *((48.0, 1.0) if is_generic else (8.0, 2.0)))


class ConditionalSchedule(NamedTuple):
    """How often each move runs in a sweep, on average."""

    birth_deaths: float
    steps: float  # leapfrog steps, or random-walk steps if the weights have no gradient
    splits: float = 0.0
    trajectories: float = 1.0  # the fraction of sweeps that run those steps

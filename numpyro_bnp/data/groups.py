"""The user's group labels, as codes."""

from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Int

from numpyro_bnp.data import tables


class Groups(NamedTuple):
    codes: Int[np.ndarray, " rows"]  # indices into `labels`
    labels: pd.Index  # sorted, or in the order of a categorical's levels
    column: str | None  # the table's column that held them, if one did

    @classmethod
    def read(
        cls,
        groups: Any,
        table: Any,
        num_rows: int,
        known: pd.Index | None = None,
        retained: np.ndarray | slice = slice(None),
    ) -> Self:
        """Read the name of a column of `table`, or a label for each row, at the `retained` rows.

        Given the `known` labels, any other is an error.
        """
        name, values = tables.read_row_values("groups", groups, table, num_rows, "label")
        column = name if isinstance(groups, str) else None
        coded = tables.as_categories(name, values.iloc[retained], known)
        return cls(coded.codes.astype(np.intp), coded.categories.rename(column or "group"), column)

    def subset(self, retained: np.ndarray) -> Self:
        """Keep some rows, and only the groups that they are in."""
        present, codes = np.unique(self.codes[retained], return_inverse=True)
        return self._replace(codes=codes, labels=self.labels[present])

"""The training covariates, completed by posterior draws of their missing values."""

from typing import Any

import numpy as np
import pandas as pd

from numpyro_bnp.data.checks import validate_count
from numpyro_bnp.data.design import TableDesign
from numpyro_bnp.data.memory import check_memory
from numpyro_bnp.data.training import TrainingSet
from numpyro_bnp.posterior.samples import Samples


def build_imputations(samples: Samples, count: int) -> Any:
    training, scaling, imputed_values = (
        samples.training,
        samples.scaling,
        samples.partitions.imputed_values,
    )
    if imputed_values is None:
        raise ValueError("no covariate of the fit is missing")
    if validate_count("count", count) > len(imputed_values):
        raise ValueError(
            f"count is {count:,}, but the fit kept {len(imputed_values):,} imputations"
        )
    check_memory(f"{count:,} imputations", count * training.x.size, "ask for fewer")
    rows, columns = np.nonzero(np.isnan(training.x))
    draws = imputed_values[
        ((np.arange(count) + 0.5) * len(imputed_values) / count).astype(int), : len(rows)
    ]
    x = np.tile(training.x, (count, 1, 1))
    x[:, rows, columns] = scaling.center[columns] + scaling.scale[columns] * draws
    categories = samples.model.categories()  # type: ignore[attr-defined]
    for column in (column for category in categories for column in category):
        ends = scaling.low[column], scaling.high[column]
        x[..., column] = np.where(x[..., column] > np.mean(ends), ends[1], ends[0])
    counts = list(scaling.layout.counts)
    x[..., counts] = np.rint(x[..., counts])
    if not isinstance(training.design, TableDesign):
        return x
    return [_as_table(training, training.design, each, categories) for each in x]


def _as_table(
    training: TrainingSet, design: TableDesign, x: np.ndarray, categories: tuple
) -> pd.DataFrame:
    """Give a category its own name and labels back, from the rows in which it is known."""
    columns: dict[str, Any] = dict(zip(design.names, x.T, strict=True))
    for category in map(list, categories):
        source, *others = design.get_sources(category[0])
        known = ~np.isnan(training.x[:, category[0]])
        values = design.sources[source].iloc[training.rows[known]]
        codes = (x[:, category] == x[:, category].max(0)) @ np.arange(1, len(category) + 1)
        if not others and values.nunique() == len(np.unique(codes[known])):
            first = pd.Series(np.arange(known.sum())).groupby(codes[known]).first()
            names = {design.names[column] for column in category}
            labels = values.array[first.reindex(codes).to_numpy(int)]
            columns = {
                source if k in names else k: labels if k in names else v for k, v in columns.items()
            }
    return pd.DataFrame(columns, index=pd.Index(training.rows, name="row"))

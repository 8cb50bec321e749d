"""The groups `design`, `formula` and `data`: what the columns mean, and the fitted rows."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from numpyro_bnp.data import groups as row_groups
from numpyro_bnp.data import tables, times
from numpyro_bnp.data.design import ArrayDesign, Design, TableDesign
from numpyro_bnp.data.factors import FactorState
from numpyro_bnp.data.formulas import Term
from numpyro_bnp.data.responses import Classes
from numpyro_bnp.data.training import TrainingSet, TrainingSetWithoutRows
from numpyro_bnp.storage.groups import (
    Datasets,
    Group,
    Groups,
    flatten_by_template,
    read_integer,
    require,
    unflatten_by_template,
)
from numpyro_bnp.storage.model_schema import decode_layout, encode_layout
from numpyro_bnp.storage.values import decode_value, encode_value

_ROWS = "x covariate", "y ...", "row_index", "exposure?", "bounds? bound", "group_index?"


def encode_formula(design: Design) -> xr.Dataset:
    if not isinstance(design, TableDesign):
        return xr.Dataset(attrs={"covariates": design.names})
    columns, variables = [], {}
    for index, (name, column) in enumerate(design.sources.items()):
        columns.append({"name": name, "time_type": design.time_types.get(str(name))})
        if tables.is_categorical(column):
            levels = encode_value(column.cat.categories)
            columns[-1] |= {"levels": levels, "is_ordered": bool(column.cat.ordered)}
            column = column.cat.codes
        variables[f"column{index}"] = "table_row", column.to_numpy()
    attributes = {
        "covariates": design.names,
        "terms": design.terms,
        "weight_terms": design.weight_terms,
        "columns": columns,
        "row_count": len(design.sources),
        "is_legacy": design.is_legacy,
        "factor_states": {
            text: {"transforms": encode_value(state[0]), "levels": encode_value(state[1])}
            for text, state in design.factor_states.items()
        },
    }
    return xr.Dataset(variables, attrs=attributes)


def _decode_terms(terms: list) -> tuple[Term, ...]:
    for text, method in (factor for term in terms for factor in term):
        require(type(text) is str and method in ("lookup", "python", "literal"), "formula factor")
    return tuple(tuple((text, method) for text, method in term) for term in terms)


def _decode_formula(group: Group) -> Design:
    attributes, columns, time_types = group.attributes, dict[str, Any](), {}
    if "terms" not in attributes:
        return ArrayDesign([*map(str, attributes["covariates"])])
    row_count = read_integer(attributes["row_count"])
    for index, column in enumerate(attributes["columns"]):
        name, values = (
            str(column["name"]),
            unflatten_by_template(f"column{index}", group, (row_count,)),
        )
        if "levels" in column:
            levels, is_ordered = decode_value(column["levels"]), bool(column["is_ordered"])
            values = pd.Categorical.from_codes(values, levels, is_ordered)
        if time_type := column["time_type"]:
            require(time_type.partition(" ")[0] in (times.DATE, times.DURATION), "time type")
            time_types[name] = time_type
        columns[name] = values
    states = {
        text: FactorState(decode_value(state["transforms"]), decode_value(state["levels"]))
        for text, state in attributes["factor_states"].items()
    }
    terms = _decode_terms(attributes["terms"]), _decode_terms(attributes["weight_terms"])
    sources = pd.DataFrame(columns, range(row_count))
    return TableDesign(*terms, sources, time_types, bool(attributes["is_legacy"]), states)


def encode_data(training: TrainingSet) -> Datasets:
    """Return the group `design`, and `data` unless the rows are omitted."""
    classes, groups = training.classes, training.groups
    attributes = {
        "response": training.response_name,
        "response_columns": training.response_columns,
        "classes": classes and {"labels": encode_value(classes[0]), "is_ordered": classes[1]},
        "groups": groups and {"labels": encode_value(groups.labels), "column": groups.column},
        "exposure": None if training.exposure is None else {"column": training.exposure_column},
        "covariate_count": training.layout.num_covariates,
        "columns": encode_layout(training.layout),
        "given_row_count": training.num_given,
    }
    datasets = {"design": xr.Dataset(attrs=attributes)}
    if training.has_rows:
        arrays = training.x, training.y, training.rows, training.exposure, training.bounds
        variables = flatten_by_template(_ROWS, (*arrays, groups and groups.codes), ("row",))
        datasets["data"] = xr.Dataset(variables)
    return datasets


def decode_data(groups: Groups) -> TrainingSet:
    attributes = groups["design"].attributes
    layout = decode_layout(attributes["columns"], read_integer(attributes["covariate_count"]))
    classes, grouping, exposure = (attributes[k] for k in ("classes", "groups", "exposure"))
    x = y = rows = exposures = codes = np.zeros(0)
    bounds = None
    if "data" in groups:
        shape = groups["data"].arrays["y"].shape[:1]
        x, y, rows, exposures, bounds, codes = unflatten_by_template(_ROWS, groups["data"], shape)
        require(x.shape[1] == layout.num_covariates, "shape of x")
    training = TrainingSet(
        x,
        y,
        _decode_formula(groups["formula"]),
        str(attributes["response"]),
        layout,
        rows,
        read_integer(attributes["given_row_count"]),
        tuple(map(str, attributes["response_columns"])),
        classes and Classes(decode_value(classes["labels"]), bool(classes["is_ordered"])),
        grouping and row_groups.Groups(codes, decode_value(grouping["labels"]), grouping["column"]),
        exposure and exposures,
        exposure and exposure["column"],
        bounds,
    )
    return training if "data" in groups else TrainingSetWithoutRows(*training)

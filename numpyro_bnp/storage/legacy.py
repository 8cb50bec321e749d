"""The conversion of format versions 1 and 2 to the groups of the current one.

Those files hold version 0.4's object graph, as JSON in the attribute `structure`. Its class and
field names appear here as strings only, so that the package's own are free to change.
"""

import inspect
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from numpyro_bnp.data.times import DATE
from numpyro_bnp.storage.groups import Group, Groups
from numpyro_bnp.storage.values import get_built_in_classes

_DTYPES = {np.dtype(code).name for code in "?" + np.typecodes["AllInteger"] + "efd"}

# Each table has "current name=path in the graph" for the arrays of a group. A path that ends in
# "*" gives each entry of a dict, after the name as a prefix.
_PRIORS = """
    center=scaling.center scale=scaling.scale resolution=scaling.step min=scaling.low
    max=scaling.high distinct_count=scaling.num_distinct tied_scatter=scaling.tied_scatter
    predictor_center=family._facts.center predictor_scale=family._facts.spread
    surrogate_variance=family._facts.guide_variance class_score=family._facts.class_scores
    log_shape_mean=family._facts.shape_mean log_shape_scale=family._facts.shape_scale
    hyperparameter_value=_hyper.value hyperparameter_shape=_hyper.shape
    hyperparameter_rate=_hyper.rate hyperparameter_floor=_hyper.floor
    hyperparameter_is_learned=_hyper.learned"""
_DATA = "x=x y=y row_index=rows exposure=exposure bounds=bounds group_index=groups.codes"
_WEIGHTS = "weight_=parameters.own.* shared_=parameters.shared.* num_sticks=parameters.size"
_NESTED = """
    new_cluster_log_weight=new_log_weight prior_atom=new_atom response_hyperparameter=hyper.-1
    concentration=concentration mean_inner_concentration=inner_concentration
    num_outer_clusters=num_outer"""
_DRAWS = {
    "JointDraw": f"""{_NESTED} log_weight=leaves.log_weight covariate_hyperparameter=hyper.-2
        component_regression=leaves.regression component_parent=leaves.owner
        new_regression_log_weight=leaves.spare_log_weight atom=regressions.atoms
        new_component_log_weight=regressions.new_leaf_log_weight num_components=num_leaves
        num_regressions=num_regressions""",
    "GroupedDraw": f"""{_NESTED} log_weight=log_weights coef=coef noise_precision=precision
        group_component=labels inner_cluster_parent=owners num_inner_clusters=num_leaves""",
    "ConditionalDraw": f"""{_WEIGHTS} stick_index=places atom=atoms prior_atom=new_atom
        response_hyperparameter=base_hyper basis_hyperparameter=basis_hyper
        num_components=num_leaves""",
    "RestrictedDraw": "cut=cuts atom=atoms concentration=concentration num_components=num_leaves",
}
_KERNEL_ATOMS = {
    "LinearGaussianBase": "covariate_whitener",
    "LevelsBase": "level_log_probability",
    "CountsBase": "count_log_mean",
}
_DIAGNOSTICS = """
    log_likelihood=summaries.log_likelihood mean=summaries.mean log_density=summaries.log_density
    log_draw_weight=summaries.log_draw_weight truncation_full=truncation_full"""
_PARTITIONS = """
    label=leaves component_parent=owners chain_index=draws.0 draw_index=draws.1
    imputed_value=filled"""
_EXACT = """
    log_evidence=log_evidence count_probability=count_probabilities
    cut_probability=cut_probabilities"""
_STATES = {
    "State": """label=labels component_parent=parent moments=moments noise_precision=latent
        imputed_value=filled""",
    "ConditionalState": f"""{_WEIGHTS} label=labels response_hyperparameter=hyper
        basis_hyperparameter=basis_hyper log_step_size=tuning.log_step
        log_scale_weight_=tuning.log_scales.0.* log_scale_shared_=tuning.log_scales.1.*
        tail_weight_sum=late_total tail_sweep_count=age""",
    "RestrictedState": "cut=cuts concentration=concentration row_order=order",
}


def _simplify(node: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """Turn the graph into arrays, lists, and dicts that have their class or type under "$"."""
    match node:
        case list():
            return [_simplify(each, arrays) for each in node]
        case {"array": str(name)}:
            return arrays[name]
        case {"numbers": list(numbers), "dtype": str(dtype), "shape": shape} if dtype in _DTYPES:
            return np.array(numbers, dtype).reshape(shape or ())
        case {"custom": description}:
            return {"$": "CustomFamily", "description": description}
        case {"dict": dict(items)}:
            return {key: _simplify(each, arrays) for key, each in items.items()}
        case {"value": str(name), "parts": list(parts)}:
            return {"$": name, "parts": _simplify(parts, arrays)}
        case {"class": str(name), "fields": dict(fields)}:
            return _simplify({"dict": fields}, arrays) | {"$": name}
        case dict():
            raise ValueError(f"an invalid node has the keys {list(node)}")
    return node


def _convert_to_lists(node: Any) -> Any:
    """Turn nested tuples, and arrays, into lists."""
    if isinstance(node, dict):
        return [*map(_convert_to_lists, node["parts"])]
    return node.tolist() if isinstance(node, np.ndarray) else node


def _select_arrays(root: Any, table: str) -> dict[str, np.ndarray]:
    """Follow each path in `table`, and leave out those that lead nowhere."""
    arrays: dict[str, np.ndarray] = {}
    for name, path in (entry.split("=") for entry in table.split()):
        node = root
        for key in path.removesuffix(".*").split("."):
            if node is not None and key.lstrip("-").isdigit():
                node = node["parts"][int(key)] if -int(key) <= len(node["parts"]) else None
            elif node is not None:
                node = node.get(key)
        if node is not None:
            items = node.items() if path.endswith("*") else [("", node)]
            arrays |= {name + suffix: np.asarray(array) for suffix, array in items}
    if any(array.dtype.name not in _DTYPES for array in arrays.values()):
        raise ValueError("an array does not hold numbers")
    return arrays


def _convert_value(node: Any) -> Any:
    """Return the current JSON of a label, a prior, a model or a family."""
    match node:
        case list():
            return [*map(_convert_value, node)]
        case np.ndarray():
            return {"type": "array", "arguments": [node.tolist()]} if node.ndim else node.item()
        case {"$": "CustomFamily", "description": description}:
            return {"type": "CustomFamily", "arguments": description}
        case {"$": name, "parts": parts}:
            return {"type": name, "arguments": _convert_value(parts)}
        case {"$": name}:
            keys = inspect.signature(get_built_in_classes()[name]).parameters.keys() & node.keys()
            arguments = {key: _convert_value(node[key]) for key in sorted(keys) if key[0] != "_"}
            if node.get("chooses_family"):
                arguments["family"] = None
            if arguments.get("sticks"):
                beta = {"type": "beta", "arguments": _convert_to_lists(node["sticks"])}
                arguments |= {"sticks": beta, "concentration": None}
            return {"type": name, "arguments": arguments}
    return node


def _convert_layout(layout: dict) -> dict[str, Any]:
    fields = {"regression": "regressors", "weights": "drivers"}
    fields |= {"categories": "categories", "counts": "counts"}
    columns = {name: _convert_to_lists(layout[field]) for name, field in fields.items()}
    return {"covariate_count": layout["num_covariates"], "columns": columns}


def _convert_priors(resolved: dict) -> Group:
    attributes = _convert_layout(resolved["scaling"]["layout"]) | {
        "family": _convert_value(resolved["family"]),
        "row_count": resolved["scaling"]["num_rows"],
        "censoring": resolved["family"].get("_censoring"),
        "ordering_column": resolved.get("column"),
        "groups": _convert_value(resolved.get("group_labels")),
    }
    return Group(attributes, _select_arrays(resolved, _PRIORS))


def _convert_formula(design: dict) -> Group:
    if design["$"] == "ArrayDesign":
        return Group({"covariates": design["names"]}, {})
    names, values, row_count = design["sources"]["parts"]
    dates = _convert_to_lists(design.get("dates", []))  # which version 1 lacks
    columns, arrays = [], {}
    for index, (name, column) in enumerate(zip(names, values, strict=True)):
        columns.append({"name": name, "time_type": DATE if name in dates else None})
        if isinstance(column, dict):
            column, levels, is_ordered = column["parts"]
            columns[-1] |= {"levels": _convert_value(levels), "is_ordered": is_ordered}
        arrays[f"column{index}"] = column
    # The weights' terms are among the others, and the layout lists their columns.
    attributes = {"terms": _convert_to_lists(design["terms"]), "weight_terms": []}
    attributes |= {"columns": columns, "row_count": row_count}
    return Group(attributes | {"is_legacy": True, "factor_states": {}}, arrays)


def _convert_design(training: dict) -> Group:
    classes, groups = training["classes"], training["groups"]
    has_exposure = training["exposure"] is not None
    attributes = _convert_layout(training["layout"]) | {
        "response": training["response_name"],
        "response_columns": _convert_to_lists(training["response_columns"]),
        "classes": classes
        and {"labels": _convert_value(classes["labels"]), "is_ordered": classes["ordered"]},
        "groups": groups
        and {"labels": _convert_value(groups["labels"]), "column": groups["column"]},
        "exposure": {"column": training["exposure_column"]} if has_exposure else None,
        "given_row_count": training["num_given"],
    }
    return Group(attributes, {})


def _convert_kernel_atoms(kernel: Any, atoms: Any) -> Iterator[tuple[str, np.ndarray]]:
    match kernel and kernel["$"]:
        case "OnColumns":
            yield from _convert_kernel_atoms(kernel["base"], atoms)
        case "Product":
            for pair in zip(kernel["parts"]["parts"], atoms["parts"], strict=True):
                yield from _convert_kernel_atoms(*pair)
        case "DiagonalNormalBase":
            yield from ((f"covariate_{name}", atoms[name]) for name in ("mean", "precision"))
        case str(name):
            yield _KERNEL_ATOMS[name], atoms


def _convert_samples(samples: dict) -> Groups:
    draws = samples["draws"]
    arrays = _select_arrays(draws, _DRAWS[draws["$"]])
    if draws["$"] == "JointDraw":
        arrays |= _convert_kernel_atoms(
            samples["predictor"]["covariates"], draws["leaves"]["atoms"]
        )
    rows = {"rows": samples["watched_rows"].tolist(), "row_names": samples["watched_names"]}
    groups = {
        "posterior": Group({name: samples[name] for name in ("num_warmup", "thinning")}, arrays),
        "diagnostics": Group(rows, _select_arrays(samples, _DIAGNOSTICS)),
        "partitions": Group({}, _select_arrays(samples["partitions"], _PARTITIONS)),
    }
    exact = samples["exact"]
    return groups | ({"exact": Group({}, _select_arrays(exact, _EXACT))} if exact else {})


def _find_hyperparameter_values(node: Any) -> Iterator[np.ndarray]:
    if isinstance(node, dict) and node.get("$") == "Hyperparameter":
        yield node["value"]
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _find_hyperparameter_values(child)


def _convert_progress(progress: dict) -> Groups:
    attributes = {
        "version": 1,
        "batch_count": len(progress["batches"]),
        "sweep_count": progress["num_sweeps"],
        "first_saved_sweep": progress["first_kept"],
        "thinning": progress["thinning"],
        "label_thinning": progress["strides"],
    }
    groups = {"sampler_state": Group(attributes, _select_arrays(progress, "sweep=sweeps"))}
    for index, (keys, state) in enumerate(batch["parts"] for batch in progress["batches"]):
        arrays = _select_arrays(
            state, f"atom=atoms capacity_exceeded=crowded {_STATES[state['$']]}"
        )
        values = enumerate(_find_hyperparameter_values(state.get("prior")))
        arrays |= {f"hyperparameter{position}": value for position, value in values}
        groups[f"sampler_state/batch{index}"] = Group({}, arrays | {"key": keys})
    return groups


def convert_legacy_file(root: Group) -> Groups:
    """Convert the root group of a file of version 1 or 2, which is all that it has."""
    run = _simplify(json.loads(root.attributes["structure"]), root.arrays)
    model, training = run["model"], run["training"]
    given = {"model": _convert_value(model), "had_resolved_priors": model["scaling"] is not None}
    outcome = {"seconds": run["seconds"], "is_interrupted": run["is_interrupted"]}
    outcome |= {"sweep_limit": run["cap"]}
    outcome |= {"family_fingerprint": root.attributes.get("family_fingerprint")}
    return {
        "model": Group(given, {}),
        "priors": _convert_priors(run["frozen"]),
        "formula": _convert_formula(training["design"]),
        "design": _convert_design(training),
        "data": Group({}, _select_arrays(training, _DATA)),
        "run": Group(run["request"] | outcome, {}),
        **(_convert_samples(run["samples"]) if run["samples"] else {}),
        **(_convert_progress(run["progress"]) if run["progress"] else {}),
    }

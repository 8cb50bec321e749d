"""A summary of a fit, as text and as HTML."""

import html
import textwrap
from collections.abc import Iterator
from typing import Self

import numpy as np
import pandas as pd

from numpyro_bnp.data.design import describe_missing
from numpyro_bnp.models.prior_report import describe_priors
from numpyro_bnp.posterior import diagnostics
from numpyro_bnp.posterior.samples import Samples

_WIDTH = 100
_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"


class Summary(str):
    """A string that displays unquoted at a prompt, and as tables in a notebook."""

    _html: str

    @classmethod
    def from_fields(cls, title: str, fields: dict[str, str], table: pd.DataFrame) -> Self:
        lines = (
            textwrap.fill(f"{name}: {text}", _WIDTH, subsequent_indent="  ")
            if name == "Priors"
            else f"{name}: {text}"
            for name, text in fields.items()
        )
        summary = cls(
            "\n".join([title, *lines, "", table.to_string()]).replace(_NO_BREAK_SPACE, " ")
        )
        cell = '<td style="text-align: left">{}</td>'
        rows = "".join(
            f"<tr>{cell.format(f'<b>{name}</b>')}{cell.format(html.escape(text))}</tr>"
            for name, text in fields.items()
        )
        body = f"<p><b>{html.escape(title)}</b></p><table>{rows}</table>{table.to_html()}"
        summary._html = as_plain_html(body)
        return summary

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self._html


def as_plain_html(body: str) -> str:
    """Keep MathJax from reading the dollar signs in users' names as formulas."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def _build_parameter_table(samples: Samples) -> pd.DataFrame:
    scalars = {name: value for name, value in samples.parameters().items() if value.ndim == 2}
    r_hats, sizes = diagnostics.compute_r_hat_and_ess(np.dstack(list(scalars.values())))
    rows = {}
    for (name, draws), r_hat, ess in zip(scalars.items(), r_hats, sizes, strict=True):
        rows[name] = [f"{value:.3g}" for value in (draws.mean(), *np.quantile(draws, [0.05, 0.95]))]
        if np.ptp(draws) == 0:
            rows[name] += ["constant", ""]
        else:
            rows[name] += ["", ""] if np.isnan(ess) else [f"{r_hat:.3f}", f"{ess:.0f}"]
    return pd.DataFrame(rows, index=["mean", "5%", "95%", "R-hat", "ESS"]).T


def _describe_convergence(table: pd.DataFrame) -> tuple[str, str]:
    if not table["converged"].all():
        return "NOT CONVERGED", diagnostics.describe_failures(table)
    return "Converged", (
        f"R-hat at most {table['r_hat'].max():.3f} and ESS at least "
        f"{table['ess'].min():.0f}, over the log-likelihood and predictions"
    )


def _format_terms(samples: Samples, columns: tuple[int, ...]) -> str:
    names = [samples.training.design.names[column] for column in columns]
    return " + ".join(names[:8] or ["1"]) + (f" + {len(names) - 8} more" if len(names) > 8 else "")


def _describe_data(samples: Samples) -> Iterator[tuple[str, str]]:
    training, layout = samples.training, samples.scaling.layout
    size = f"{len(training.y):,} rows" if training.has_rows else "rows (not saved)"
    if training.groups is not None:
        size += f" in {len(training.groups.labels):,} groups"
    yield "Data", f"{training.response_name} ~ {_format_terms(samples, layout.regressors)}, {size}"
    if layout.weight_covariates != layout.regressors:
        yield "Weights", f"~ {_format_terms(samples, layout.weight_covariates)}"
    if training.classes is not None:
        yield "Classes", ", ".join(map(str, training.classes.labels))
    if not training.has_rows:
        return
    if training.exposure is not None:
        yield "Exposure", f"{training.exposure.sum():,.6g} in all"
    if training.bounds is not None:
        left, right = np.isinf(training.bounds).sum(0)
        within = np.count_nonzero(np.diff(training.bounds)) - left - right
        yield "Censored", f"{right:,} right, {left:,} left, {within:,} in an interval"
    if (absent := training.num_given - len(training.y)) > 0:
        yield "Set aside", f"{absent:,} of {training.num_given:,} rows, which have no response"
    if np.isnan(training.x).any():
        yield "Integrated out", describe_missing(training.design, training.x, training.rows)


def summarize(samples: Samples, table: pd.DataFrame, seconds: float, truncation: str) -> Summary:
    model, (num_chains, num_draws) = samples.model, samples.truncation_full.shape
    title = model.title
    if samples.training.groups is not None:
        title = "{0} ({2} within {1})".format(type(model).__name__, *model.levels)
    if model.is_truncated:
        truncation = f"fixed, and full in {samples.truncation_full.mean():.1%} of the draws"
    priors = (
        f"{name} {'~' if text[0].isalpha() else '='} {text}".replace(" ", _NO_BREAK_SPACE)
        for name, text in describe_priors(model).items()
    )
    fields = [
        *_describe_data(samples),
        ("Priors", "; ".join(priors)),
        (
            "Draws",
            f"{num_chains} chains of {num_draws:,} (warm-up {samples.num_warmup:,}, "
            f"thinning {samples.thinning}) in {seconds:.1f} s",
        ),
        ("Truncation", truncation),
        _describe_convergence(table),
    ]
    return Summary.from_fields(
        f"{title}, {model.family.name} family", dict(fields), _build_parameter_table(samples)
    )

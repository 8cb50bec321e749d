"""Text that would silently give the wrong categories."""

import unicodedata

import pandas as pd

# A number with the separators that people put in it, as in 1,5 or 1 234.
_NUMBER = r"\d[\d\s.,']*"
_MIN_DISTINCT_LEVELS, _MAX_NUMBERED_LEVELS = 8, 20
_PLAIN_PUNCTUATION = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--", "\0\u200b")
REMEDY = "; if that is meant, make the column categorical, or write C(...) in the formula"


def check_look_alikes(name: str, levels: pd.Index) -> None:
    """Reject levels that print alike: one school, typed in two ways, would count as two."""
    seen: dict[str, str] = {}
    for level in (level for level in levels if isinstance(level, str)):
        words = unicodedata.normalize("NFC", level).translate(_PLAIN_PUNCTUATION).split()
        if (other := seen.setdefault(" ".join(words), level)) != level:
            raise ValueError(
                f"{name!r} has the levels {other!a} and {level!a}, which differ only in spaces, "
                "quotes, dashes or the coding of accents; make them the same, or rename one"
            )


def check_text(name: str, column: pd.Series) -> None:
    """Reject text whose values are not labels, and a label that was typed in two ways."""
    text = column.dropna().astype(str)
    if len(text) == 0:
        return
    num_levels, row = text.nunique(), text.index[0]
    if _is_numeric_text(text, num_levels):
        row = pd.to_numeric(text, errors="coerce").isna().idxmax()
        raise ValueError(
            f"{name!r} holds numbers or dates as text, such as {text[row]!r} at row {row}; a "
            "decimal comma, a unit or a stray word causes this. Convert it with pandas.to_numeric "
            f"or pandas.to_datetime{REMEDY}"
        )
    if num_levels >= _MIN_DISTINCT_LEVELS and 2 * num_levels > len(text):
        raise ValueError(
            f"{name!r} is text with {num_levels:,} distinct values in {len(text):,} rows, such as "
            f"{text[row]!r} at row {row}, so it cannot be a set of categories. Leave it out if "
            f"it identifies the rows, or convert it to numbers or dates{REMEDY}"
        )
    seen: dict[str, str] = {}
    for row, label in text.drop_duplicates().items():
        if (other := seen.setdefault(to_plain_text(label), label)) != label:
            check_look_alikes(name, pd.Index([other, label]))
            raise ValueError(f"{name!r} is {label!r} at row {row}, and elsewhere {other!r}{REMEDY}")


def _is_numeric_text(text: pd.Series, num_levels: int) -> bool:
    """Whether most values are numbers that repeat too often to look like identifiers.

    A few levels that begin with a number are labels if they have words or are ranges, as "10 mg"
    and "18-24" are. Many such levels are measurements or dates.
    """
    counts = text.value_counts()
    levels = counts.index.to_series().astype(object)
    is_numeric = levels.str.match(r"\W*\d")
    if num_levels <= _MAX_NUMBERED_LEVELS:
        num_numbers, has_letters = levels.str.count(_NUMBER), levels.str.contains(r"[^\W\d]")
        is_label = (num_numbers == 2) | ((num_numbers == 1) & has_letters)
        is_numeric &= ~is_label | pd.to_numeric(levels, errors="coerce").notna()
    return 2 * counts[is_numeric].sum() > len(text)


def to_plain_text(label: str) -> str:
    return unicodedata.normalize("NFKC", label).casefold().rstrip(".")

"""What one cell means. Tables and single records both end up here, so they agree."""

import math
import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from streamopt.data.columns import shown

# A dash or "none" is often a real level, so only numbers and dates read those as missing.
NO_LEVEL = {"", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", r"\N"}
NO_LEVEL |= {"NaN", "nan", "NAN", "null", "NULL", "Null"}
NO_VALUE = {spelling.lower() for spelling in NO_LEVEL}
NO_VALUE |= {"none", "nil", "nat", "missing", "n.a.", "-nan", "#na", "(null)"}
NO_VALUE |= {"-", "--", "–", "—", ".", ".."}
FLAGS = dict.fromkeys(["true", "t", "yes", "y"], 1.0) | dict.fromkeys(
    ["false", "f", "no", "n"], 0.0
)

# A learner squares its values, so a stream rejects those beyond this.
HUGE = 1e100
AMBIGUOUS = "is ambiguous"

CURRENCY = "[$€£¥₹]"
_DECORATED = re.compile(
    rf"(?P<sign>[-+−]?)(?:{CURRENCY}\s?(?P<inner>-)?)?(?P<digits>[0-9.,][0-9.,'\s]*?)"
    rf"(?P<exponent>[eE][-+]?[0-9]+)?(?:\s?(?:(?P<percent>%)|{CURRENCY}))?"
)
_DIGITS = {
    mark: re.compile(
        rf"(?:[0-9]*|[1-9][0-9]{{0,2}}(?:[{group}'\s][0-9]{{3}})+"
        rf"|[1-9][0-9]?(?:{re.escape(group)}[0-9]{{2}})+{re.escape(group)}[0-9]{{3}})(?:[{mark}][0-9]*)?"
    )
    for mark, group in (".,", ",.")
}
_PLAIN = re.compile(r"[-+]?[0-9]+(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?")
# Prices and the like are often quoted, to keep their digits exact.
DECIMAL = re.compile(r"-?[0-9]+\.[0-9]+")
WHOLE = re.compile(r"-?[0-9]+\.0")
_INFINITY = re.compile(r"[-+]?inf(?:inity)?", re.IGNORECASE)
_LONGEST_NUMBER = 400
# What word processors and East Asian keyboards write in place of ASCII.
_AS_TYPED = str.maketrans("\xa0‘’“”–—０１２３４５６７８９．，－", " ''\"\"--0123456789.,-")
_WORD = re.compile(r"[^\x00-/:-@\[-`{-\xbf\s\u2000-\u206f\u3000-\u303f]+")


class CellError(ValueError):
    """A value that its column cannot hold. Whoever knows the place reports it."""

    def __init__(self, value: object, problem: str) -> None:
        super().__init__(f"{shown(value)} {problem}")


def is_missing(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip().lower() in NO_VALUE
    # pandas' NA refuses to be compared.
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def readings(text: str) -> dict[str, float]:
    """The number that `text` spells under each decimal mark that can read it."""
    text = text if text.isascii() else text.translate(_AS_TYPED)
    if _INFINITY.fullmatch(text):
        return dict.fromkeys(_DIGITS, float(text))
    if text[:1] + text[-1:] == "()":  # Accountants' ways to write a negative number.
        text = f"-{text[1:-1]}"
    elif text.endswith("-"):
        text = f"-{text[:-1]}"
    parts = len(text) < _LONGEST_NUMBER and _DECORATED.fullmatch(text)
    if not parts or not parts["digits"].strip(".,"):
        return {}
    sign = -1 if parts["inner"] or parts["sign"] in ("-", "−") else 1
    exponent = int((parts["exponent"] or "e0")[1:]) - (2 if parts["percent"] else 0)
    return {
        mark: sign
        * float(re.sub(f"[^0-9{mark}]", "", parts["digits"]).replace(",", ".") + f"e{exponent}")
        for mark, pattern in _DIGITS.items()
        if pattern.fullmatch(parts["digits"])
    }


def number_of(value: Any, decimal: str | None = ".") -> float:
    """A finite number, or NaN for a missing one. With no `decimal` the value must settle it."""
    if is_missing(value):
        return math.nan
    if isinstance(value, str):
        number = _parse_number(value.strip(), decimal)
    elif isinstance(value, Real | Decimal | np.bool_):
        too_long = isinstance(value, int) and value.bit_length() > 1023
        number = math.inf if too_long else float(value)
    else:
        raise CellError(value, "is not a number")
    if math.isinf(number):
        raise CellError(value, "is not a finite number")
    return number


def _parse_number(text: str, decimal: str | None) -> float:
    if decimal == "." and _PLAIN.fullmatch(text):
        return float(text)
    found = readings(text)
    if not found:
        raise CellError(text, "is not a number (--categorical reads a column as categories)")
    if decimal is None and len(set(found.values())) > 1:
        raise CellError(text, f"{AMBIGUOUS}: name the decimal mark with --decimal")
    if decimal is not None and decimal not in found:
        raise CellError(
            text, f"does not have the column's decimal mark {decimal!r} (see --decimal)"
        )
    return found[decimal or next(iter(found))]


def flag_of(value: Any) -> float:
    if isinstance(value, str) and not is_missing(value) and not readings(value.strip()):
        if (flag := FLAGS.get(value.strip().lower())) is None:
            raise CellError(
                value, "is not true or false (--categorical reads a column as categories)"
            )
        return flag
    return number_of(value)


def meaning_of(value: Any) -> Any:
    """The number that a value spells, with true and false as 1 and 0, or else the value."""
    try:
        return float(value) if type(value) is str and value.isdecimal() else flag_of(value)
    except CellError:
        return value


def level_of(value: Any) -> str | None:
    """The name of a category's level, or None where it is missing. 7 and 7.0 are one level."""
    if isinstance(value, str):
        text = value.strip()
        if not text.isascii():
            text = unicodedata.normalize("NFC", text.encode(errors="replace").decode())
        return None if text in NO_LEVEL else text
    if is_missing(value):
        return None
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    return str(
        int(value) if isinstance(value, float | np.floating) and value.is_integer() else value
    )


def category_of(value: Any) -> str | None:
    """A feature's level. pandas writes the code 7 as 7.0 once its column has a gap."""
    if (level := level_of(value)) is None:
        return None
    if level[-1:] == "0" and WHOLE.fullmatch(level):
        return level[:-2]
    return level if level.isascii() else level.translate(_AS_TYPED)


def words_of(value: Any) -> Iterator[str]:
    """The distinct lower-cased words of some free text, in order."""
    return iter(dict.fromkeys(_WORD.findall((level_of(value) or "").lower())))

"""Arrow's quick ways through the usual spellings. Each agrees with `cells` and `dates`."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamopt.data import arrow, cells
from streamopt.data.block import Floats

_CLOCK = r"(?P<minute>\d\d?:\d\d)(?::(?P<second>[0-5]\d(?:\.\d+)?))?(?P<zone>(?:[ a-zA-Z+-].*)?)$"
# Lower case for the bytes of words, and a space for the others.
_IN_WORDS = bytes(b if b > 127 or chr(b).isalnum() else 32 for b in range(256)).lower()


def amounts(column: Any, decimal: str) -> Floats:
    """Numbers such as 1.5, $1,234.50, 12,5 € or 7%, and NaN for anything else."""
    group = "," if decimal == "." else "."
    digits = rf"(\d{{1,99}}|[1-9]\d{{0,2}}([{group}]\d{{3}}){{1,9}})([{decimal}]\d{{1,99}})?"
    is_amount = arrow.matches(column, rf"^-?{cells.CURRENCY}?{digits}( ?(%|{cells.CURRENCY}))?$")
    texts = arrow.take(column, np.flatnonzero(is_amount))
    for old, new in ((group, ""), (",", "."), (" ", ""), ("%", "e-2")):
        texts = pc.replace_substring(texts, old, new)
    for sign in cells.CURRENCY[1:-1]:
        texts = pc.replace_substring(texts, sign, "")
    numbers = np.full(len(column), np.nan)
    numbers[is_amount] = arrow.numbers(texts.cast(pa.float64()))
    return numbers


def moment_parts(column: Any, has_day: bool) -> tuple[Any, Any, Floats]:
    """The day, the time to the minute, and the seconds. The first two are null if unmatched."""
    day = r"^(?P<day>[^:]*\d),?[ T]" if has_day else "^(?P<day>)"
    days, minutes, seconds, zones = pc.extract_regex(column, day + _CLOCK).flatten()
    minutes = pc.binary_join_element_wise(minutes, zones, arrow.texts([""])[0])
    return days, minutes, np.nan_to_num(arrow.numbers(arrow.with_nulls(seconds).cast(pa.float64())))


def words(column: Any) -> tuple[list[str], NDArray[np.int32], NDArray[np.int64]]:
    """The distinct words, and the word and the row of each one's first use in a row."""
    column = arrow.with_nulls(column)
    others = np.flatnonzero(arrow.numbers(pc.string_is_ascii(column).cast(pa.uint8())) == 0)
    if len(others):
        spelled = (" ".join(cells.words_of(t)) for t in arrow.take(column, others).to_pylist())
        mask = arrow.from_numbers(np.isin(np.arange(len(column)), others))
        column = pc.replace_with_mask(column, mask, arrow.texts(spelled))
    starts, data = arrow.text_buffers(column)
    plain = arrow.from_text_buffers(starts, data.tobytes().translate(_IN_WORDS))
    lists = pc.ascii_split_whitespace(plain)
    found, codes = arrow.distinct(lists.flatten())
    rows = arrow.numbers(pc.list_parent_indices(lists)).astype(np.int64)
    firsts = np.sort(np.unique(rows * len(found) + codes, return_index=True)[1])
    is_word = np.fromiter(map(bool, found), bool, len(found))
    firsts = firsts[is_word[codes[firsts]] & arrow.valid(column)[rows[firsts]]]
    return found, codes[firsts], rows[firsts]

"""Users' numbers as checked arrays, from an array or from named columns. No file is parsed."""

from collections.abc import Sequence
from numbers import Number
from typing import Any

import numpy as np


def as_table(what: str, table: object, fields: Sequence[str]) -> np.ndarray:
    """A finite float64 array [rows, fields]. Names match in any case; other columns are ignored."""
    array = _in_field_order(what, table, fields)
    if array.size == 0:
        return array.reshape(0, len(fields))
    if array.ndim != 2 or array.shape[1] != len(fields):
        raise ValueError(
            f"The {what} have shape {array.shape}, but need {len(fields)} columns: "
            f"{', '.join(fields)}."
        )
    refuse_cells(what, array, fields, ~np.isfinite(array), "is not finite")
    return array


def refuse_cells(
    what: str, array: np.ndarray, fields: Sequence[str], bad: np.ndarray, problem: str
) -> None:
    if bad.any():
        row, column = np.argwhere(bad)[0]
        raise ValueError(
            f"In the {what}, row {row} (from 0), column {fields[column]!r}: "
            f"{array[row, column]:g} {problem}."
        )


def _numbers(where: str, cells: object) -> np.ndarray:
    """As floats, with NaN for any that is masked."""
    try:
        values = np.asanyarray(cells)
        if values.dtype.kind in "mMc":  # which would convert silently, times in any unit
            raise TypeError("give real numbers, and times in seconds.")
        return np.ma.filled(values.astype(float), np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"In the {where} is not all numbers: {error}") from None


def _in_field_order(what: str, table: Any, fields: Sequence[str]) -> np.ndarray:
    if hasattr(table, "_asdict"):
        table = table._asdict()
    elif hasattr(type(table), "coords"):  # xarray, where time is a coordinate
        table = table.to_pandas()
        table = table.reset_index() if table.ndim == 2 else table
    # polars and Arrow have a schema, and a structured array has its names in its dtype.
    schema = getattr(table, "schema", getattr(table, "dtype", None))
    if (names := getattr(table, "keys", getattr(schema, "names", None))) is not None:
        return _by_name(what, table, list(names() if callable(names) else names), fields)
    if not isinstance(table, Sequence) and not hasattr(table, "__dlpack__"):
        # It may hold names in a way that we do not know, so it is never read by position.
        raise TypeError(f"The {what} must be an array or a dict of columns, not {type(table)}.")
    if isinstance(table, Sequence) and not any(isinstance(cell, Number | str) for cell in table):
        table = [_in_field_order(what, row, fields).squeeze() for row in table]
    return _numbers(f"{what}, the array", table)


def _by_name(what: str, table: Any, names: list, fields: Sequence[str]) -> np.ndarray:
    columns = {}
    for field in fields:
        matches = [name for name in names if str(name).strip().lower() == field]
        if len(matches) != 1:
            raise ValueError(
                f"The {what} need exactly one column {field!r}, but their columns are {names}."
            )
        columns[field] = _numbers(f"{what}, column {field!r}", table[matches[0]]).ravel()
    sizes = {field: len(column) for field, column in columns.items()}
    if len(set(sizes.values())) > 1:
        raise ValueError(f"The columns of the {what} differ in length: {sizes}.")
    return np.column_stack(list(columns.values()))

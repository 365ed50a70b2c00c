"""Users' numbers as checked arrays, from an array or from named columns. No file is parsed."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def as_table(what: str, table: Any, fields: Sequence[str]) -> np.ndarray:
    """A finite float64 array [rows, fields]. Names match in any case; other columns are ignored."""
    if hasattr(table, "_asdict"):
        table = table._asdict()
    if isinstance(table, np.ndarray) and table.dtype.names:  # as np.genfromtxt(names=True) gives
        table = {name: table[name] for name in table.dtype.names}
    if hasattr(table, "keys"):
        table = _in_field_order(what, table, fields)
    array = np.asarray(table, dtype=float)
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
            f"{array[row, column]} {problem}."
        )


def _numbers(column: Any) -> np.ndarray:
    values = np.ravel(np.asarray(column))
    if values.dtype.kind in "mM":  # which would convert silently, in whatever unit they have
        raise TypeError("give times in seconds.")
    return values.astype(float)


def _in_field_order(what: str, table: Any, fields: Sequence[str]) -> np.ndarray:
    names, columns = list(table.keys()), {}
    for field in fields:
        matches = [name for name in names if str(name).strip().lower() == field]
        if len(matches) != 1:
            raise ValueError(
                f"The {what} need exactly one column {field!r}, but their columns are {names}."
            )
        try:
            columns[field] = _numbers(table[matches[0]])
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"In the {what}, column {field!r} is not all numbers: {error}"
            ) from None
    sizes = {field: len(column) for field, column in columns.items()}
    if len(set(sizes.values())) > 1:
        raise ValueError(f"The columns of the {what} differ in length: {sizes}.")
    return np.column_stack(list(columns.values()))

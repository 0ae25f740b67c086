"""The answers of queries as data frames."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from edgepc_device.inference.queries import decode
from edgepc_device.model.circuit import Floats
from edgepc_device.model.schema import Schema


def new_frame(schema: Schema, rows: Floats) -> pd.DataFrame:
    return pd.DataFrame(dict(zip(schema.names.words, decode(schema, rows), strict=True)))


def filled_frame(schema: Schema, rows: Floats, given: pd.DataFrame) -> pd.DataFrame:
    """A copy of `given` whose gaps hold the values of encoded rows. Its index and other columns stay."""
    result = given.copy()
    gaps = np.isnan(schema.encode(given))
    positions = schema.match(given.columns) if schema.named else range(len(schema))
    for position, values, gap in zip(positions, decode(schema, rows), gaps.T, strict=True):
        if gap.any():
            result.isetitem(position, _filled_column(given.iloc[:, position], values, gap).array)
    return result


def _filled_column(column: pd.Series, values: NDArray[Any], gap: NDArray[np.bool_]) -> pd.Series:
    """In the column's own type, if it has values that show what that is."""
    numeric = values.dtype.kind in "fiu"
    dtype = column.dtype
    if gap.all() and not (numeric and dtype.kind in "fiub") and not isinstance(dtype, pd.CategoricalDtype):
        return pd.Series(values)
    if numeric and pd.api.types.infer_dtype(column) == "boolean":
        values = values.astype(bool)
    elif numeric and dtype.kind in "iu":
        limits = np.iinfo(str(dtype).lower().removesuffix("[pyarrow]"))
        values = values.round().clip(limits.min, limits.max)
    cells = column.to_numpy(dtype=object, copy=True)
    cells[gap] = values[gap]
    if isinstance(dtype, pd.CategoricalDtype):
        dtype = pd.CategoricalDtype(list(dict.fromkeys([*dtype.categories, *cells])), dtype.ordered)
    return pd.Series(cells, dtype=dtype if numeric or dtype.kind == "O" else object)

"""A container with names is matched by name, and one with a gap is refused."""

import collections

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr

import jaxcombat as jc
from tests.env.test_flight_log import DISTURBANCE, ENV, SCALE, logged

CONTAINERS = {
    "dict": lambda frame: frame.to_dict("list"),
    "pandas": lambda frame: frame,
    "nullable pandas": lambda frame: frame.astype("Float64"),
    "polars": pl.from_pandas,
    "Arrow table": pa.Table.from_pandas,
    "Arrow batch": pa.RecordBatch.from_pandas,
    "Dataset": lambda frame: xr.Dataset.from_dataframe(frame.set_index("x")),
    "DataArray": xr.DataArray,
    "structured": lambda frame: frame.to_records(),
    "dicts": lambda frame: frame.to_dict("records"),
    "named tuples": lambda frame: list(frame.itertuples()),
    "series": lambda frame: [row for _, row in frame.iterrows()],
    "records": lambda frame: collections.deque(frame.to_records()),
}
SAMPLES = DISTURBANCE[:6]  # square, so that no mix-up of the axes is caught by its shape
FRAME = pd.DataFrame(SAMPLES, columns=jc.Aircraft._fields)[
    ["x", "y", "z", "heading", "pitch", "speed"]
]


def read(table):
    return jc.Deviations.from_samples(table, room=0).samples


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
def test_columns_are_matched_by_name(container):
    np.testing.assert_allclose(read(container(FRAME)), SAMPLES, 1e-6)
    assert jc.wasserstein(container(FRAME), SAMPLES) == 0
    recovered = jc.deviations_from_log(container(logged().iloc[:, ::-1]), ENV)
    np.testing.assert_allclose(recovered / SCALE, DISTURBANCE / SCALE, atol=1e-3)


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
def test_a_wrong_name_or_a_missing_value_is_refused(container):
    with pytest.raises(ValueError, match="one column 'pitch'"):
        read(container(FRAME.rename(columns={"pitch": "climb"})))
    with pytest.raises(ValueError, match="column 'speed'"):
        read(container(FRAME.assign(speed=FRAME.speed.mask(FRAME.index == 2))))


def test_a_masked_value_is_refused_whatever_lies_under_the_mask():
    masked = np.ma.masked_equal(SAMPLES, SAMPLES[2, 3])
    columns = dict(zip(jc.Aircraft._fields, masked.T, strict=True))
    records = np.ma.masked_array(FRAME.to_records())
    records["speed"][2] = np.ma.masked
    for table in (masked, list(masked), columns, records, list(records), masked.tolist()):
        with pytest.raises(ValueError, match=r"row 2 .*'speed': nan"):
            read(table)


def test_plain_arrays_are_read_by_position():
    for table in (SAMPLES, jnp.array(SAMPLES), SAMPLES.tolist(), tuple(SAMPLES)):
        np.testing.assert_allclose(read(table), SAMPLES, 1e-6)
    np.testing.assert_allclose(read([FRAME.iloc[0]]), SAMPLES[:1], 1e-6)


def test_an_unknown_container_is_never_read_by_position():
    class Labelled:
        labels = tuple(FRAME)

        def __array__(self, dtype=None, copy=None):
            return FRAME.to_numpy()

    for table in (Labelled(), pl.from_pandas(FRAME).get_columns()):
        with pytest.raises(TypeError, match="an array or a dict of columns"):
            read(table)
    with pytest.raises(ValueError, match="one column 'x'"):
        read([FRAME[name] for name in FRAME])

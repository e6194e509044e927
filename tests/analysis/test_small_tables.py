import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from otel_stall.analysis.small_tables import column_of, table_of


@pytest.mark.parametrize(
    "kind",
    [st.booleans(), st.integers(-(2**63), 2**63 - 1), st.floats(), st.text(), st.dates(), st.datetimes()],
    ids=["bool", "int", "float", "text", "date", "time"],
)
@given(data=st.data())
def test_a_column_is_what_arrow_would_have_made(kind, data):
    values = data.draw(st.lists(st.none() | kind, max_size=20))
    ours, arrows = column_of(values), pa.array(values)
    assert (ours.type, repr(ours.to_pylist())) == (arrows.type, repr(arrows.to_pylist()))


def test_rows_may_lack_a_column_or_have_more_and_text_stays_text():
    schema = pa.schema([("name", pa.string()), ("count", pa.int64())])
    names = ["2026-03-01", "a\n\x00\u2028", "long" * 1_000_000]
    table = table_of([{"count": 1, "other": 2}, *({"name": name} for name in [*names, "\ud800"])], schema)
    assert table.schema == schema
    assert table.to_pydict() == {"name": [None, *names, "?"], "count": [1, None, None, None, None]}

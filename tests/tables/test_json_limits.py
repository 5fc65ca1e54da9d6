"""JSON that is too deep or too wide is rejected before a parser can crash or stall on it."""

import io
import json

import pytest

from pathkin import InputError, read_events
from pathkin.tables import json_limits, read_table
from pathkin.tables.json_limits import MAX_JSON_DEPTH, MAX_JSON_FIELDS


def make_record(extra_value):
    return '{"user":"u","item":"a","x":' + extra_value + "}"


def make_sparse_lines(count):
    return "\n".join(json.dumps({"user": 1, "item": 2, f"k{index}": 3}) for index in range(count))


@pytest.mark.parametrize("template", ["%s", "[%s]", '{"user":"unclosed\n%s'])
@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"a":', "}")])
def test_nesting_limit(template, opening, closing):
    def read_nested(depth):
        text = template % make_record(opening * depth + "1" + closing * depth)
        return read_events(io.StringIO(text), skip_bad_rows=True)

    assert len(read_nested(MAX_JSON_DEPTH - 1)) == 1
    for depth in (MAX_JSON_DEPTH, 5000):
        with pytest.raises(InputError, match=f"more than {MAX_JSON_DEPTH} levels"):
            read_nested(depth)


@pytest.mark.parametrize("block_bytes", [1, 7, 1 << 20])
def test_brackets_in_strings_and_incomplete_lines_are_not_nesting(monkeypatch, block_bytes):
    monkeypatch.setattr(json_limits, "_BLOCK_BYTES", block_bytes)
    text = '{"a":\n' * 40 + make_record(json.dumps(["\\", '"' + "[" * 40]))
    assert len(read_events(io.StringIO(text), skip_bad_rows=True)) == 1


@pytest.mark.parametrize("template", ["%s", "[%s]"])
def test_field_limit(template):
    def read_wide(count):
        record = {"user": 1, "item": 2} | {f"k{index}": 3 for index in range(count - 2)}
        return read_events(io.StringIO(template % json.dumps(record)))

    assert len(read_wide(MAX_JSON_FIELDS)) == 1
    with pytest.raises(InputError, match="distinct JSON fields"):
        read_wide(MAX_JSON_FIELDS + 1)


def test_few_names_that_combine_to_many_fields():
    records = [{"user": 1, "item": 2, f"a{i % 101}": {f"b{i // 101}": 3}} for i in range(101**2)]
    with pytest.raises(InputError, match="distinct JSON fields"):
        read_events(io.StringIO("\n".join(map(json.dumps, records))))


def test_sparse_records_load_only_the_fields_in_use():
    text = make_sparse_lines(5000)
    assert len(read_events(io.StringIO(text))) == 5000
    with pytest.raises(InputError, match="empty cells"):
        read_table(io.StringIO(text))

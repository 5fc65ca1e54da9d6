import pytest

from pathkin import read_events
from pathkin.events.read import read_items


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("user,item,time\nu,a,2024-01-13\n,2,Total\n", ["a"]),
        ("user,item,qty\nu,a,1\nu,b,2\nGrand Total,2,3\n\n", ["a", "b"]),
        ("order,item,qty\n1,a,1\n,TOTAL:,1\n", ["a"]),
        ("Title,Date\na,2024-01-13\nTotal,\n", ["a"]),
        ("item,qty\na,1\nTotal,1\n", ["a"]),
        ("user,item\n1,a\n2,Total\n", ["a", "Total"]),
        ("user,item,time\nu,1,5\ntotal,2,6\n", ["1", "2"]),
        ("Title,Date\na,2024-01-13\nTotal,2024-01-14\n", ["a", "Total"]),
    ],
)
def test_closing_total_row_is_not_an_event(tmp_path, text, expected):
    (tmp_path / "log.csv").write_text(text)
    events = read_events(tmp_path / "log.csv", user=False if text.startswith("item") else None)
    assert events.frame["item"].to_list() == expected


@pytest.mark.parametrize(
    ("last_row", "expected"),
    [('Total,,"$1,234.50"', ["a"]), ("Total,Cereal,3", ["a", "Total"]), ("7,Total,3", ["a", "7"])],
)
def test_closing_total_row_is_not_an_item(tmp_path, last_row, expected, caplog):
    (tmp_path / "items.csv").write_text(f"id,title,price\na,Tea,1\n{last_row}\n")
    assert read_items(tmp_path / "items.csv")["id"].to_list() == expected
    assert ("row 3, the closing 'Total' row" in caplog.text) == (len(expected) == 1)

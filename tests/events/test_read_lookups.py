import io
from pathlib import Path

import pandas as pd
import polars as pl
import pytest

from pathkin import InputError
from pathkin.events.read import read_items, read_weights

CASES = Path(__file__).parents[1] / "cases" / "files"
EXPECTED_ITEMS = [("1", 'Toy "Story", The', "Comedy|Family"), ("007", "1917", "War")]


@pytest.mark.parametrize(
    "text",
    [
        'movieId,title,genres\n1,"Toy ""Story"", The",Comedy|Family\n\n007,1917,War\n',
        '1::Toy "Story", The::Comedy|Family\n007::1917::War\n',
        'Films\ngenres;Name;ID;\nComedy|Family;Toy "Story", The;1;\nWar;1917;007;\n',
        'item_id:token\tmovie_title:token_seq\tgenres:token_seq\n1\tToy "Story", The\t'
        "Comedy|Family\n007\t1917\tWar\n",
        '{"id": 1, "title": "Toy \\"Story\\", The", "genres": ["Comedy", "Family"]}\n'
        '{"id": "007", "title": 1917, "genres": ["War"]}\n',
        'id,film,genres\n1,"Toy ""Story"", The",Comedy\n007,1917,War\n1,Other,Family\n,x,y\n',
    ],
)
def test_read_items_from_text(text):
    items = read_items(io.StringIO(text))
    assert items.columns == ["id", "title", "genres"]
    assert items.rows() == EXPECTED_ITEMS


def test_read_items_from_memory():
    assert read_items({7: "Seven", 8: None}).rows() == [(7, "Seven"), (8, None)]
    frame = pl.DataFrame({"sku": [1], "year": [1995.0], "tags": [[1, 2]], "new": [True]})
    assert read_items(frame).rows() == [(1, None, "1995", "1|2", "true")]
    items = read_items({"a": [1], "b": ["B"], "title": ["Dr"]}, item="a", title="b")
    assert items.rows() == [(1, "B", "Dr")]
    assert read_items(items).equals(items)


def test_read_items_uses_title_as_id():
    assert read_items(io.StringIO("title,year\nUp,2009\n")).rows() == [("Up", "Up", "2009")]


@pytest.mark.parametrize("text", ["", "id,title\n", "nr,title\n1,Up\n"])
def test_read_items_rejects_invalid_table(text):
    with pytest.raises(InputError):
        read_items(io.StringIO(text))


@pytest.mark.parametrize(
    "make_source",
    [
        lambda: {"007": 2, "7": 0.5},
        lambda: {"007": 2, 7: 0.5},
        lambda: pd.Series({"007": 2, "7": 0.5}),
        lambda: pl.DataFrame({"Customer ID": ["007", "7"], "trust": [2.0, 0.5]}),
        lambda: io.StringIO("007,2\n7,0.5\n"),
        lambda: io.StringIO("Weight;note;userId\n2;a;007\n\n0,5;b;7\n2;c;007\n"),
    ],
)
def test_read_weights_from_any_source(make_source):
    assert read_weights(make_source(), kind="user").rows() == [("007", 2), ("7", 0.5)]


def test_read_weights_accepts_empty_mapping():
    assert read_weights({}, kind="item").height == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("item,weight\na,-1\n", "row 2, column 'weight': '-1' is negative"),
        ("item,weight\na,inf\n", "not a finite number"),
        ("item,weight\na,NaN\n", "'a' has no weight"),
        ("item,weight\n,1\n", "has no id"),
        ("item,weight\na,1\na,2\n", "'a' has more than one weight"),
        ("user,weight\na,1\n", "no item column"),
        ("item,a,b\na,1,2\n", "no weight column"),
    ],
)
def test_read_weights_rejects_invalid_table(text, message):
    with pytest.raises(InputError, match=message):
        read_weights(io.StringIO(text), kind="item")


def test_id_column_hint_selects_among_id_columns():
    path = CASES / "03-goodbooks-books.csv"
    items = read_items(path, id_column_hint="book_id")
    assert items.select("id", "title").row(3) == ("4", "Paper Moons")
    assert read_items(path, id_column_hint="ISBN")["id"][0] == "100000011"
    with pytest.raises(InputError, match="like the log's item column") as error:
        read_items(path)
    assert "read_items" not in str(error.value)


@pytest.mark.parametrize(
    ("header", "hint", "expected_id"),
    [
        ("id,sku", "SKU", "b"),
        ("id,product_id", "properties.product_id", "b"),
        ("id,product", "product", "a"),
        ("movie,movie_id", "movie", "b"),
        ("name,reference", "reference", "b"),
        ("id,title", "2", "a"),
        ("id,title", "track_id", "a"),
    ],
)
def test_id_column_hint_variants(header, hint, expected_id):
    assert read_items(io.StringIO(f"{header}\na,b\n"), id_column_hint=hint)["id"][0] == expected_id


def test_recbole_sequences_have_several_values():
    assert read_items(CASES / "05-recbole.item").row(3) == (
        *("i4", "Paper Moons", "2001", "Comedy|Drama"),
    )
    genres = read_items(CASES / "05-recbole-comma-separated.item")["genre"]
    assert genres.to_list()[1:3] == ["Drama|Slice of Life", "Slice of Life"]


def test_rejects_conflicting_boolean_values():
    with pytest.raises(InputError, match=r"'i2' has both 'true' and 'false' .* 'in_stock'"):
        read_items(CASES / "15-catalog-repeated-rows.csv")
    for values in ([True, False], ["Yes", "NO"], [1, 0]):
        with pytest.raises(InputError, match="one value per id"):
            read_items({"id": [7, 7], "new": values})
    items = read_items({"id": [7, 7, 8], "new": [True, True, False], "size": [0, 1, 2]})
    assert items.row(0) == (7, None, "true", "0|1")


def test_database_null_markers_are_missing_attributes():
    assert read_items(io.StringIO("id,title,year\n1,\\N,NULL\n")).rows() == [("1", None, None)]

import json

import pytest

from pathkin.ranker.features.layout import LAYOUT, FeatureGroup, FeatureLayout
from pathkin.ranker.ranker import Ranker
from pathkin.recommend import trends

# Saved networks depend on these. A group whose width or transform changes needs a new version.
SAVED_GROUPS = [
    FeatureGroup(name, version, transform, tuple(f"column_{index}" for index in range(width)))
    for name, version, transform, width in [
        ("cooccurrence", 2, "log", 22),
        ("paths", 1, "log", 8),
        ("heuristic", 2, "log", 3),
        ("repeats", 2, "log", 19),
        ("counts", 2, "log", 6),
        ("content", 1, "log", 4),
        ("trends", 1, "log", 13),
        ("time", 1, "log", 2),
        ("factors", 1, "linear", 4),
        ("embeddings", 2, "linear", 10),
        ("item", 2, "linear", 10),
        ("differences", 2, "linear", 4),
        ("context", 2, "linear", 6),
    ]
]
EXTRA_GROUP = FeatureGroup("extra", 1, "linear", ("value",))


def test_layout_derives_offsets_with_log_groups_first():
    layout = FeatureLayout(
        [
            FeatureGroup("first", 1, "log", ("a", "b")),
            FeatureGroup("second", 1, "linear", ("a", "b", "c", "d")),
            FeatureGroup("third", 2, "log", ("a", "b", "c")),
        ]
    )
    assert layout.get_columns("first")._asdict() == {"a": 0, "b": 1}
    assert layout.get_columns("third") == (2, 3, 4)
    assert layout.get_columns("second") == (5, 6, 7, 8)
    assert (layout.log_column_count, layout.padded_width) == (5, 16)
    assert layout.list_group_versions() == [["first", 1], ["third", 2], ["second", 1]]


def test_get_columns_rejects_unknown_group():
    with pytest.raises(ValueError, match=r"'path'.*paths"):
        LAYOUT.get_columns("path")


def test_saved_group_versions_keep_their_width_and_transform():
    actual = {(group.name, group.version): group for group in LAYOUT.groups}
    for expected in SAVED_GROUPS:
        if group := actual.get((expected.name, expected.version)):
            assert group.transform == expected.transform
            assert len(group.columns) == len(expected.columns)


def test_saved_and_updated_rankers_record_the_layout(trained_model, generated_split, tmp_path):
    for model in (trained_model, trained_model.update(generated_split[1])):
        model.save(tmp_path)
        assert "feature_layout" in (tmp_path / "manifest.json").read_text()
        metadata = json.loads(json.dumps(model._state.ranker.metadata))
        assert metadata["feature_layout"] == LAYOUT.list_group_versions()
        assert Ranker.is_compatible(metadata)


@pytest.mark.parametrize(
    ("current_groups", "expected"),
    [
        pytest.param(SAVED_GROUPS, True, id="unchanged"),
        pytest.param([*SAVED_GROUPS, EXTRA_GROUP], False, id="added"),
        pytest.param(SAVED_GROUPS[:-1], False, id="removed"),
        pytest.param(SAVED_GROUPS[::-1], False, id="reordered"),
        pytest.param(
            [SAVED_GROUPS[0]._replace(version=3), *SAVED_GROUPS[1:]], False, id="new-version"
        ),
    ],
)
def test_is_compatible_compares_saved_and_current_layout(current_groups, expected, monkeypatch):
    monkeypatch.setattr("pathkin.ranker.ranker.LAYOUT", FeatureLayout(current_groups))
    saved_layout = [[group.name, group.version] for group in SAVED_GROUPS]
    assert Ranker.is_compatible({"feature_layout": saved_layout}) is expected


def test_ranker_without_saved_layout_is_incompatible():
    assert not Ranker.is_compatible({})


def test_trend_columns_are_in_snapshot_order():
    names = LAYOUT.get_columns("trends")._fields
    assert [getattr(trends, name.upper()) for name in names] == list(range(trends.LIFT + 1))

import shutil

import pytest

import pathkin
from pathkin.config import Config

NEW_EVENTS_CSV = "user,item,time\ndee,c,5\ndee,e,6\n"


@pytest.fixture
def model_path(cli, small_log, tmp_path):
    assert cli("fit log.csv --parts paths,cosine -o m").exit_status == 0
    return tmp_path / "m"


def test_fit_forwards_all_options(cli, tmp_path):
    (tmp_path / "log.txt").write_bytes(
        "who~what~at~kind\né~a~01/02/24~seen\né~b~02/02/24~left\né~c~never~seen".encode("cp1252")
    )
    (tmp_path / "users.csv").write_bytes("user,weight\né,4".encode("cp1252"))
    (tmp_path / "items.csv").write_text("item,weight\nb,2")
    result = cli(
        "fit log.txt -o m --user-column who --item-column what --time-column at --type-column kind"
        " --time-format day-first --encoding cp1252 --separator '~' --skip-bad-rows --threads 1"
        " --parts paths --parts cosine --length agreement"
        " --window 2 --rating-scale 1e9 --ties basket --cosine plain"
        " --session-gap 2d --type-rating seen=1 --type-rating left=-1 --persona-window 20"
        " --max-personas none --user-weights users.csv --item-weights items.csv"
    )
    assert (result.exit_status, result.stdout) == (0, ""), result.stderr
    assert "Skipped 1 row" in result.stderr
    model = pathkin.load("m")
    assert model.config == Config(
        parts=["paths", "cosine"],
        length="agreement",
        window=2,
        rating_scale=1e9,
        ties="basket",
        cosine="plain",
        session_gap="2d",
        type_ratings={"seen": 1, "left": -1},
        persona_window=20,
        max_personas=None,
    )
    assert model.similar_items("a")[0].distance == pytest.approx(1 / 8)


def test_events_are_read_from_stdin_directories_and_multiple_paths(cli, small_log, tmp_path):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs" / "more.csv").write_text(NEW_EVENTS_CSV)
    assert cli("similar - c --format json", stdin=NEW_EVENTS_CSV).hit_ids == ["e"]
    assert cli("similar logs c --format json").hit_ids == ["e"]
    cli("fit log.csv logs --parts paths -o m")
    assert cli("similar m a --format json").hit_ids == ["b", "c", "e"]


@pytest.mark.parametrize(
    "option", ["--min-support 1", "--items log.csv", "--skip-bad-rows", "--cluster local"]
)
def test_saved_model_rejects_fit_options(cli, model_path, option):
    assert option.split()[0] in cli(f"similar m a --threads 1 {option}").error_message


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        ("--parts path", "--parts"),
        ("--max-personas many", "--max-personas"),
        ("--min-support 0", "--min-support"),
        ("--min-support x", "--min-support"),
        ("--type-rating seen", "NAME=VALUE"),
        ("--type-rating seen=good", "must be a number"),
        ("--type-rating a=1 --type-rating a=2", "duplicate type 'a'"),
        ("--user-column nobody", "nobody"),
        ("--lenght net", "--length"),
    ],
)
def test_fit_rejects_invalid_option_without_creating_files(
    cli, small_log, tmp_path, option, expected
):
    assert expected in cli(f"fit log.csv -o new/m {option}").error_message
    assert [path.name for path in tmp_path.iterdir()] == ["log.csv"]


@pytest.mark.parametrize("output_path", [".", "log.csv", "log.csv/m"])
def test_fit_validates_output_path_before_reading_events(cli, small_log, tmp_path, output_path):
    assert "missing.csv" not in cli(f"fit missing.csv -o {output_path}").error_message
    assert [path.name for path in tmp_path.iterdir()] == ["log.csv"]


@pytest.mark.parametrize(
    "corrupt_model",
    [
        lambda directory: (directory / "manifest.json").unlink(),
        lambda directory: (directory / "manifest.json").write_text(""),
        lambda directory: shutil.rmtree(next(directory.glob("arrays-*"))),
        lambda directory: next(directory.glob("arrays-*/*.npy")).write_bytes(b"x"),
    ],
)
def test_corrupt_model_is_not_parsed_as_events(cli, model_path, corrupt_model):
    corrupt_model(model_path)
    assert "is damaged" in cli("similar m a").error_message
    assert "is damaged" in cli("forget m --user ann").error_message


def test_saved_model_is_rejected_as_events(cli, model_path):
    assert "is a saved model" in cli("fit m -o other").error_message
    assert "is a saved model" in cli("update m m").error_message


def test_missing_component_error_names_parts_flag(cli, model_path):
    assert "--parts" in cli("kin m ann").error_message


def test_update_rejects_duplicate_batch(cli, model_path, tmp_path):
    (tmp_path / "new.csv").write_text("item,title\ne,Echo")
    result = cli("update m - --items new.csv", stdin=NEW_EVENTS_CSV)
    assert "Added 2 events, 1 user, 1 item" in result.stderr
    assert cli("similar m c --format json").json[0]["title"] == "Echo"
    assert "--batch" in cli("update m -", stdin=NEW_EVENTS_CSV).error_message
    assert cli("update m - --batch again --retrain", stdin=NEW_EVENTS_CSV).exit_status == 0
    assert cli("info m --format json").json["events"] == 10


def test_forget_removes_id_from_all_files(cli, model_path):
    def read_model_bytes():
        return b"".join(path.read_bytes() for path in model_path.rglob("*") if path.is_file())

    assert b"bob" in read_model_bytes()
    assert "Removed 3 events, 2 users, 1 item" in cli("forget m --user bob --item d").stderr
    assert b"bob" not in read_model_bytes()


def test_forget_rejects_missing_and_unknown_ids(cli, model_path):
    assert "--user" in cli("forget m").error_message
    assert "'anne'" in cli("forget m --user bob --user anne").error_message
    assert pathkin.load(model_path).has_user("bob")


def test_update_of_nonexistent_model_creates_no_files(cli, tmp_path):
    assert "does not exist" in cli("update nowhere/m -", stdin=NEW_EVENTS_CSV).error_message
    assert not list(tmp_path.iterdir())


def test_info_supports_all_formats(cli, model_path):
    assert cli("info m --format json").json == pathkin.load(model_path).info()
    assert "events,6\n" in cli("info log.csv --format csv").stdout
    assert "single user edge share  50.0%" in cli("info m").stdout

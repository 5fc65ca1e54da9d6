import polars as pl
from event_logs import Line, build_log, encode_lines, lines_strategy
from hypothesis import given

from pathkin.events import identity


def get_person(line):
    return (line.user, None) if line.user else (None, line.session)


@given(lines_strategy, lines_strategy)
def test_find_event_users_separates_users_from_sessions(lines, added):
    people = list(dict.fromkeys(map(get_person, lines)))
    expected = [
        people.index(person) if person in people else -1 for person in map(get_person, added)
    ]
    batch = encode_lines(added)
    assert (
        identity.find_event_users(build_log(lines), batch.user, batch.session).tolist() == expected
    )


def test_posted_user_names_a_session_only_if_the_log_has_no_users():
    frame = pl.DataFrame({"user": ["s1", "s1"], "session": ["s9", None]})
    anonymous = [Line(None, "a", session="s1")]
    mixed_log = build_log([*anonymous, Line("ann", "c", session="s2")])
    assert identity.normalize_posted_identities(frame, mixed_log).equals(frame)
    normalized = identity.normalize_posted_identities(frame, build_log(anonymous))
    assert normalized.rows() == [("s1", "s9"), (None, "s1")]


def test_identity_keys_group_by_person():
    frame = pl.DataFrame({"user": [1, 1, None, None], "session": [1, 2, 1, 1]})
    for table, expected in ((frame, 2), (frame.drop("user"), 2), (frame[:2].drop("session"), 1)):
        assert table.select(identity.build_identity_keys(table.columns)).n_unique() == expected

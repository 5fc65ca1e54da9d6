"""Whom an event belongs to: its user, or else its session, which is then an *anonymous session*.

A user and an anonymous session with the same id are different people. `EventLog.users` holds both,
and prefixes the session's id with "session:" where the two collide.
"""

from collections.abc import Container
from functools import partial

import numpy as np
import polars as pl

from pathkin.compute.arrays import I64, NO_CODE, Array, Codes, Mask, expand_ranges
from pathkin.compute.pool import Pool
from pathkin.events import encoding
from pathkin.events.encoding import EncodedColumn
from pathkin.events.log import EventLog

_SESSION_PREFIX = "session:"


def resolve_users(
    user: EncodedColumn, session: EncodedColumn, row: I64, pool: Pool
) -> tuple[EncodedColumn, Mask, EncodedColumn]:
    """Return a log's user column, its mask of anonymous sessions, and its session column."""
    if len(row):
        user = encoding.renumber_codes(user, encoding.sort_codes_by_first_row(user, row), pool)
        session = encoding.renumber_codes(
            session, encoding.sort_codes_by_first_row(session, row), pool
        )
    empty_column = EncodedColumn(session.codes[:0], session.ids.clear())
    if not len(user.ids):
        return session, np.ones(len(session.ids), np.bool_), empty_column
    if not len(session.ids) or user.codes.max() != NO_CODE:
        return (
            user,
            np.zeros(len(user.ids), np.bool_),
            session if len(session.ids) else empty_column,
        )
    user_ids, session_ids = encoding.cast_to_common_type(user.ids, session.ids)
    while (is_user_id := session_ids.is_in(user_ids.implode())).any():
        user_ids, session_ids = user_ids.cast(pl.String), session_ids.cast(pl.String)
        session_ids = (_SESSION_PREFIX + session_ids).zip_with(is_user_id, session_ids)
    (codes,) = pool.map_rows(
        partial(_coalesce_user_and_session, len(user_ids)), user.codes, session.codes
    )
    combined = EncodedColumn(codes, pl.concat([user_ids, session_ids]))
    kept_codes = encoding.sort_codes_by_first_row(combined, row)
    return encoding.renumber_codes(combined, kept_codes, pool), kept_codes >= len(user_ids), session


def _coalesce_user_and_session(user_count: int, user: Codes, session: Codes) -> tuple[Codes]:
    return (np.where(user == NO_CODE, session + np.uint32(user_count), user),)


def restore_identity_columns(log: EventLog) -> tuple[EncodedColumn, EncodedColumn]:
    """Return the user and session columns as they were read: the inverse of `resolve_users`."""
    user = EncodedColumn(log.get_event_users(), log.users.series)
    session = EncodedColumn(log.session, log.get_id_index("sessions").series)
    if has_only_sessions(log):
        return session, user
    if log.is_anonymous_session.any():
        is_user = ~log.is_anonymous_session
        mapping = np.where(is_user, np.cumsum(is_user) - 1, NO_CODE).astype(np.uint32)
        user = EncodedColumn(mapping[user.codes], user.ids.filter(is_user))
    return user, session


def has_only_sessions(log: EventLog) -> bool:
    """Return whether no event of `log` has a user id."""
    return not len(log.session) and bool(log.is_anonymous_session.all())


def build_identity_keys(column_names: Container[str]) -> list[pl.Expr]:
    """Return the keys that group an event frame by person: `user` and `anonymous_session`."""
    user, session = (
        pl.col(name) if name in column_names else pl.repeat(None, pl.len(), dtype=pl.Int64)
        for name in ("user", "session")
    )
    return [user.alias("user"), pl.when(user.is_null()).then(session).alias("anonymous_session")]


def normalize_posted_identities(frame: pl.DataFrame, log: EventLog) -> pl.DataFrame:
    """Return posted events, whose `user` and `session` are text, in the terms of `log`.

    If `log` has no user ids, a `user` without a `session` names a session. In every other case it
    names a user, even if an anonymous session has that id.
    """
    if has_only_sessions(log):
        frame = frame.with_columns(
            user=pl.when(pl.col("session").is_not_null()).then("user"),
            session=pl.coalesce("session", "user"),
        )
    return frame


def find_event_users(log: EventLog, user: EncodedColumn, session: EncodedColumn) -> I64:
    """Return the user code in `log` of each event with this `user` and `session`, or -1."""
    user_codes = log.users.find_codes(user.ids)
    user_codes[log.is_anonymous_session[user_codes]] = -1
    if not len(session.codes):
        return _gather_codes(user_codes, user.codes)
    session_users = _gather_codes(find_anonymous_sessions(log, session.ids), session.codes)
    if not len(user.codes):
        return session_users
    return np.where(user.codes == NO_CODE, session_users, _gather_codes(user_codes, user.codes))


def _gather_codes(log_codes: I64, codes: Codes) -> I64:
    return np.append(log_codes, -1).take(codes, mode="clip")


def find_anonymous_sessions(log: EventLog, session_ids: pl.Series) -> I64:
    """Return the user code that holds each session's anonymous events, or -1."""
    codes = log.users.find_codes(session_ids)
    is_user_id = (codes >= 0) & ~log.is_anonymous_session[codes]
    if is_user_id.any():
        prefixed_ids = _SESSION_PREFIX + session_ids.filter(is_user_id).cast(pl.String)
        codes[is_user_id] = find_anonymous_sessions(log, prefixed_ids)
    return codes


def get_session_ids(log: EventLog, user_codes: Array) -> pl.Series:
    """Return the distinct session ids in the events of these users."""
    session_ids = log.get_id_index("sessions").series
    if not len(log.session):
        return session_ids
    sessions = np.unique(log.session[get_event_indices(log, user_codes)])
    return session_ids.gather(sessions[sessions != NO_CODE])


def get_anonymous_session_id(log: EventLog, user_code: int) -> str:
    """Return the id of an anonymous session as it was read, which has no prefix."""
    if not len(log.session):
        return str(log.users[user_code])
    return str(log.get_id_index("sessions")[int(log.session[log.indptr[user_code]])])


def get_event_indices(log: EventLog, user_codes: Array) -> I64:
    """Return the indices in `log` of the events of these users."""
    codes = np.asarray(user_codes, np.int64)
    return expand_ranges(log.indptr[codes], log.indptr[codes + 1] - log.indptr[codes])

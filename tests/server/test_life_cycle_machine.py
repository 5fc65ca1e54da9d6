"""Random sequences of operations on a model directory, against an in-memory oracle."""

import shutil
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import polars as pl
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from live_models import LiveModel, find_files_containing

import pathkin
from pathkin.model.event_queue import EventQueue
from pathkin.store import writer

USER_IDS = ["first-user-id", "second-user-id", "third-user-id"]
USERS = st.sampled_from(USER_IDS)
ITEMS = st.sampled_from("abc")
WRITE_STEPS = [
    (writer, "_write_array"),
    (Path, "replace"),
    (shutil, "rmtree"),
    (EventQueue, "add_contents"),
    (EventQueue, "delete_contents"),
    (EventQueue, "erase_deleted_rows"),
]
KILL_STEPS = st.none() | st.sampled_from(WRITE_STEPS)


class Event(NamedTuple):
    user: str
    item: str
    time: int


class Killed(BaseException):
    pass


@contextmanager
def kill_at(step):
    """Stop the operation before `step`. As in a dead process, no later write step runs."""
    is_dead = False

    def guard_write_step(owner, name):
        original = getattr(owner, name)

        def run_step(*args, **kwargs):
            nonlocal is_dead
            is_dead |= (owner, name) == step
            if is_dead:
                raise Killed
            return original(*args, **kwargs)

        return mock.patch.object(owner, name, run_step)

    with ExitStack() as stack:
        for owner, name in WRITE_STEPS:
            stack.enter_context(guard_write_step(owner, name))
        yield


def to_frame(events):
    return pl.DataFrame(events, Event._fields, orient="row")


class LifeCycle(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.events = []  # Everything that ever happened, from which exports are taken.
        for user in ["anchor", *USER_IDS]:
            self.create_event(user, "a")
        self.exported, self.posted, self.deleted = set(self.events), set(), set()
        self.exported_in_copy = None
        self.requests = []
        pathkin.fit(to_frame(self.events), parts=["paths"]).save(self.root / "model")
        self.live = LiveModel(self.root / "model")

    def teardown(self):
        self.live.close()
        shutil.rmtree(self.root)

    def create_event(self, user, item):
        self.events.append(Event(user, item, time.time_ns()))
        return self.events[-1]

    def get_held_events(self):
        return (self.exported | self.posted) - self.deleted

    def run_with_retry(self, operation, kill_step):
        """Run `operation`. If it is killed, restart the server and run it again."""
        try:
            with kill_at(kill_step):
                operation()
        except Killed:
            self.live.close()
            self.live = LiveModel(self.live.directory)
            with suppress(pathkin.DuplicateBatchError):  # The killed update had committed.
                operation()

    @rule(user=USERS, item=ITEMS, has_time=st.booleans(), kill_step=KILL_STEPS)
    def post_event(self, user, item, has_time, kill_step):
        # Without a time, only the item tells an event from a similar one in an export.
        event = self.create_event(user, item if has_time else chr(0x100 + len(self.events)))
        fields, key = event if has_time else event[:2], f"key-{len(self.requests)}"
        self.run_with_retry(lambda: self.live.post_events(fields, key=key), kill_step)
        self.posted.add(event)
        self.requests.append((fields, key))

    @precondition(lambda self: self.requests)
    @rule(data=st.data())
    def repeat_post(self, data):
        fields, key = data.draw(st.sampled_from(self.requests))
        assert self.live.post_events(fields, key=key) == (1, True)

    @rule(kill_step=KILL_STEPS)
    def flush_events(self, kill_step):
        self.run_with_retry(lambda: self.live.flush_events(), kill_step)

    @rule(user=USERS, item=ITEMS, overlap=st.sampled_from([0, 3, 999]), kill_step=KILL_STEPS)
    def update_model(self, user, item, overlap, kill_step):
        self.create_event(user, item)
        export, path = self.events[-1 - overlap :], self.live.path
        self.run_with_retry(
            lambda: pathkin.load(path).update(to_frame(export)).save(path), kill_step
        )
        self.exported |= set(export)

    @rule(lag=st.sampled_from([0, 2, 999]), kill_step=KILL_STEPS)
    def refit_model(self, lag, kill_step):
        export = self.events[: max(len(self.events) - lag, 1 + len(USER_IDS))]
        model = pathkin.fit(to_frame(export), parts=["paths"])
        self.run_with_retry(lambda: model.save(self.live.path), kill_step)
        self.exported = set(export)

    @rule(user=USERS, is_python=st.booleans(), kill_step=KILL_STEPS)
    def forget_user(self, user, is_python, kill_step):
        if not any(event.user == user for event in self.get_held_events()):
            return

        def forget_in_python():
            model = pathkin.load(self.live.path)
            with suppress(pathkin.UnknownIdError):  # The killed save had committed.
                model = model.forget(user)
            model.save(self.live.path)

        operation = forget_in_python if is_python else lambda: self.live.manager.delete_user(user)
        self.run_with_retry(operation, kill_step)
        self.deleted |= {event for event in self.events if event.user == user}

    @rule(is_python=st.booleans())
    def copy_directory(self, is_python):
        shutil.rmtree(self.root / "copy", ignore_errors=True)
        if is_python:
            pathkin.load(self.live.path).save(self.root / "copy")
        else:
            shutil.copytree(self.live.directory, self.root / "copy")
        self.exported_in_copy = set(self.exported)

    @precondition(lambda self: self.exported_in_copy)
    @rule(user=USERS, is_swap=st.booleans())
    def restore_diverged_copy(self, user, is_swap):
        copy = LiveModel(self.root / "copy")
        copy.post_events(event := self.create_event(user, "b"))
        copy.close()
        if is_swap:
            shutil.rmtree(self.live.directory)
            copy.directory.rename(self.live.directory)
        else:
            pathkin.load(copy.path).save(self.live.path)
        self.posted.add(event)
        self.exported, self.exported_in_copy = self.exported_in_copy, None

    @invariant()
    def check_events_and_files(self):
        for user in USER_IDS:
            snapshot, pending_events = self.live.manager.get_snapshot_and_pending_events(user)
            actual = Counter(event.item for event in pending_events)
            if snapshot.model.has_user(user):
                actual.update(snapshot.model.history(user)["item"])
            expected = Counter(event.item for event in self.get_held_events() if event.user == user)
            assert actual == expected
            if not expected:
                assert find_files_containing(self.live.directory, user) == []


@pytest.mark.usefixtures("skip_garbage_collection")
def test_directory_matches_oracle():
    run_state_machine_as_test(
        LifeCycle,
        settings=settings(
            max_examples=20,
            stateful_step_count=25,
            derandomize=True,
            deadline=None,
            suppress_health_check=list(HealthCheck),
        ),
    )

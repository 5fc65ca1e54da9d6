"""A server's write path, without HTTP or background threads."""

import pathkin
from pathkin.model.changes import flush_pending_events
from pathkin.server.event_validation import PostedEvent
from pathkin.server.model_manager import ModelManager
from pathkin.server.settings import ServerSettings


class LiveModel:
    def __init__(self, directory):
        self.directory, self.path = directory, str(directory)
        self.manager = ModelManager(ServerSettings(path=self.path, token="0123456789abcdef" * 2))

    def post_events(self, *events, key=None):
        """Post (user, item) or (user, item, time) tuples."""
        fields = (dict(zip(("user", "item", "time"), event, strict=False)) for event in events)
        return self.manager.add_events([PostedEvent(**values) for values in fields], key)

    def flush_events(self):
        """Flush the event queue, and return each user's items as one string."""
        self.manager.get_current_snapshot()
        flush_pending_events(self.path, self.manager.event_queue)
        assert self.manager.event_queue.count_events() == 0
        model = self.manager.get_current_snapshot().model
        users = pathkin.load(self.path)._state.log.users.series
        return {user: "".join(model.history(user)["item"]) for user in users}

    def close(self):
        self.manager.close()


def find_files_containing(directory, text):
    return [
        file.name
        for file in directory.rglob("*")
        if file.is_file() and text.encode() in file.read_bytes()
    ]

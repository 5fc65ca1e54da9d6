"""The HTTP API and the web explorer. `settings` does not need the `server` extra."""

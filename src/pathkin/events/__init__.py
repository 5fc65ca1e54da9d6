"""Read an event log, encode its ids as dense codes, and sort it by user and time."""

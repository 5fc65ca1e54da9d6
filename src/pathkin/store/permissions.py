"""Let every account that may write a saved directory also replace the files in it."""

import os
import stat
from contextlib import suppress
from pathlib import Path


def inherit_permissions(path: Path, saved_directory: Path) -> None:
    """Grant the writers of `saved_directory` access to `path`, regardless of the umask.

    This does nothing if `path` is a symbolic link or belongs to another account. It opens and
    closes `path`, which releases this process's `fcntl` locks on it, such as SQLite's.
    """
    if os.name != "posix":
        return
    with suppress(OSError):
        parent = saved_directory.stat()
        if parent.st_mode & stat.S_ISVTX:  # The sticky bit separates the accounts' files.
            return
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            _update_owner_and_mode(descriptor, parent)
        finally:
            os.close(descriptor)


def _update_owner_and_mode(descriptor: int, parent: os.stat_result) -> None:
    status = os.fstat(descriptor)
    is_directory = stat.S_ISDIR(status.st_mode)
    if status.st_uid != os.geteuid() or (status.st_nlink > 1 and not is_directory):
        return
    shared_bits = stat.S_IRWXG | stat.S_IRWXO if parent.st_mode & stat.S_IWOTH else 0
    if os.geteuid() == 0:
        with suppress(OSError):  # NFS and user namespaces can forbid this.
            os.fchown(descriptor, parent.st_uid, -1)
    if parent.st_mode & stat.S_IWGRP:
        with suppress(OSError):  # This account may not be a member of the group.
            os.fchown(descriptor, -1, parent.st_gid)
            shared_bits |= stat.S_IRWXG
    shared_bits &= 0o777 if is_directory else 0o666
    if shared_bits & ~status.st_mode:
        os.fchmod(descriptor, stat.S_IMODE(status.st_mode) | shared_bits)

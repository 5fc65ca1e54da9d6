"""Download MovieLens from GroupLens, and cache it."""

import os
import zipfile
import zlib
from pathlib import Path
from tempfile import TemporaryDirectory

lazy import pooch

from pathkin import progress
from pathkin.errors import InputError, StoreError

_DATASET_NAME = "ml-latest-small"
_ARCHIVE_URL = f"https://files.grouplens.org/datasets/movielens/{_DATASET_NAME}.zip"
_EXPECTED_HEADERS = {
    "ratings.csv": b"userId,movieId,rating,timestamp",
    "movies.csv": b"movieId,title,genres",
}
_MAX_FILE_BYTES = 100 * 2**20  # Per extracted file; the real files are under 3 MiB.
_ATTRIBUTION_NOTICE = (
    "MovieLens is the work of GroupLens Research, University of Minnesota. Their terms apply: "
    "credit them in publications, and ask them before any commercial use. "
    "See https://grouplens.org/datasets/movielens/."
)


def movielens(folder: str | os.PathLike[str] | None = None) -> tuple[Path, Path]:
    """Return the paths of MovieLens's small ratings.csv and movies.csv, downloading them once.

    The cache directory is `folder`, else PATHKIN_CACHE, else the user's cache directory.
    PATHKIN_MOVIELENS_URL overrides the URL of the archive.

    Raises:
        InputError: The download failed, or is not the MovieLens archive.
        StoreError: The cache directory is not writable.
    """
    cache_directory = Path(folder or os.environ.get("PATHKIN_CACHE") or pooch.os_cache("pathkin"))
    dataset_directory = cache_directory.expanduser() / _DATASET_NAME
    try:
        if missing_names := [
            name for name in _EXPECTED_HEADERS if not (dataset_directory / name).is_file()
        ]:
            _fetch_files(
                os.environ.get("PATHKIN_MOVIELENS_URL") or _ARCHIVE_URL,
                dataset_directory,
                missing_names,
            )
    except OSError as error:
        raise StoreError(
            f"Cannot write MovieLens to {dataset_directory}: {error.strerror}. "
            "Set folder= or PATHKIN_CACHE to a writable directory."
        ) from error
    progress.log_note(_ATTRIBUTION_NOTICE)
    return dataset_directory / "ratings.csv", dataset_directory / "movies.csv"


def _fetch_files(url: str, dataset_directory: Path, names: list[str]) -> None:
    """Download the files `names`, and move each atomically into `dataset_directory`."""
    dataset_directory.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(
        dir=dataset_directory.parent, prefix=".download-"
    ) as temporary_directory:
        archive_path = Path(temporary_directory) / "archive.zip"
        hint = (
            f"Retry, set PATHKIN_MOVIELENS_URL to a copy of {_DATASET_NAME}.zip, "
            f"or extract that archive into {dataset_directory.parent}."
        )
        _download_archive(url, archive_path, hint)
        try:
            extracted_paths = [_extract_file(archive_path, name) for name in names]
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError) as error:
            raise InputError(f"{url} is not the MovieLens archive ({error}). {hint}") from error
        dataset_directory.mkdir(exist_ok=True)
        for path in extracted_paths:
            path.replace(dataset_directory / path.name)


def _download_archive(url: str, archive_path: Path, hint: str) -> None:
    with progress.track_stage("Downloading MovieLens"):
        try:
            pooch.HTTPDownloader(timeout=30, chunk_size=1 << 16)(url, str(archive_path), None)
        except (OSError, ValueError) as error:
            if (
                isinstance(error, OSError) and error.errno
            ):  # HTTP errors have no errno; disk errors do.
                raise
            response = getattr(error, "response", None)
            cause = type(error).__name__ if response is None else f"HTTP {response.status_code}"
            raise InputError(
                f"Cannot download {url} ({cause}); check the network. {hint}"
            ) from error


def _extract_file(archive_path: Path, name: str) -> Path:
    with zipfile.ZipFile(archive_path) as archive:
        member = archive.getinfo(f"{_DATASET_NAME}/{name}")
        if member.file_size > _MAX_FILE_BYTES:
            raise zipfile.BadZipFile(f"{name} is larger than {_MAX_FILE_BYTES >> 20} MiB")
        content = archive.read(member)
    if not content.startswith(_EXPECTED_HEADERS[name]):
        raise zipfile.BadZipFile(f"{name} has an unexpected header")
    path = archive_path.with_name(name)
    path.write_bytes(content)
    return path

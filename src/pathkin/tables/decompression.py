"""Decompress files and zip archives within the limits on size and expansion ratio."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import IO, Any, NamedTuple

from pathkin import progress
from pathkin.errors import InputError
from pathkin.tables import files, limits
from pathkin.tables.files import FileContent

ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
_BLOCK_BYTES = 1 << 16
# The stream class and the maximum expansion ratio.
_CODEC_BY_MAGIC: dict[bytes, tuple[Callable[[IO[bytes]], Any], int]] = {
    rb"\x1f\x8b": (gzip.open, limits.MAX_DEFLATE_RATIO),
    rb"BZh[1-9](1AY|\x17rE)": (bz2.open, limits.MAX_EXPANSION_RATIO),
    rb"\xfd7zXZ": (lzma.open, limits.MAX_EXPANSION_RATIO),
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": (zstd.open, limits.MAX_EXPANSION_RATIO),
}
# `zipfile` raises RuntimeError for encryption and for unsupported compression methods.
_DECOMPRESSION_ERRORS = (
    *(OSError, EOFError, ValueError, RuntimeError),
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, zstd.ZstdError),
)
_WORKBOOK_MEMBER_PATTERN = re.compile(r"xl/workbook\.(xml|bin)|content\.xml", re.IGNORECASE)


class DataFile(NamedTuple):
    """The decompressed content of a file or of an archive member."""

    name: str
    content: FileContent
    partition_values: files.PartitionValues


class Decompressor:
    """Decompresses one source. Its members and nested layers share the limits."""

    def __init__(self, content: FileContent) -> None:
        self._allowance_bytes = limits.EXPANSION_ALLOWANCE_BYTES
        self._remaining_bytes = (
            self._allowance_bytes + limits.MAX_EXPANSION_RATIO * files.get_byte_count(content)
        )

    def iter_data_files(self, data_file: DataFile, depth: int = 0) -> Iterator[DataFile]:
        """Yield `data_file` decompressed, or one at a time the tables of its zip archive."""
        name, content, partition_values = data_file
        if depth > limits.MAX_COMPRESSION_DEPTH:
            raise InputError(
                f"{name} has more than {limits.MAX_COMPRESSION_DEPTH} layers of compression. "
                "Extract it first."
            )
        prefix = files.read_first_bytes(content, 8)
        for magic, (open_stream, max_ratio) in _CODEC_BY_MAGIC.items():
            if re.match(magic, prefix):
                with _convert_errors(name), files.open_content(content) as file:
                    data = self._read_stream(open_stream(file), file, max_ratio, name)
                yield from self.iter_data_files(data_file._replace(content=data), depth + 1)
                return
        member_names = list_zip_members(content, name) if prefix.startswith(ZIP_MAGIC) else None
        if member_names is None or any(map(_WORKBOOK_MEMBER_PATTERN.fullmatch, member_names)):
            yield data_file
            return
        for member, data in self.iter_members(content, name, _select_tables(member_names, name)):
            member_values = files.parse_partition_values(PurePosixPath(member).parent.parts)
            yield from self.iter_data_files(
                DataFile(f"{name}/{_escape_name(member)}", data, partition_values | member_values),
                depth + 1,
            )

    def iter_members(
        self, content: FileContent, name: str, member_names: list[str]
    ) -> Iterator[tuple[str, bytes]]:
        """Yield the name and the bytes of each of `member_names` in the zip archive `content`."""
        with (
            _convert_errors(name),
            files.open_content(content) as file,
            zipfile.ZipFile(file) as archive,
        ):
            for member in member_names:
                is_deflated = archive.getinfo(member).compress_type == zipfile.ZIP_DEFLATED
                max_ratio = limits.MAX_DEFLATE_RATIO if is_deflated else limits.MAX_EXPANSION_RATIO
                with archive.open(member) as stream:
                    yield member, self._read_stream(stream, file, max_ratio, name)

    def _read_stream(self, stream: IO[bytes], file: IO[bytes], max_ratio: int, name: str) -> bytes:
        """Read `stream`, which decompresses `file`."""
        output = io.BytesIO()
        max_bytes = limits.get_max_decompressed_bytes()
        position = file.tell()
        while block := stream.read(_BLOCK_BYTES):
            if consumed_bytes := file.tell() - position:
                position += consumed_bytes
                # A token bucket, so that incompressible data does not offset a later expansion.
                self._allowance_bytes = max_ratio * consumed_bytes + min(
                    self._allowance_bytes, limits.EXPANSION_ALLOWANCE_BYTES
                )
            self._allowance_bytes -= len(block)
            self._remaining_bytes -= len(block)
            if min(self._allowance_bytes, self._remaining_bytes) < 0:
                raise InputError(
                    f"{name} expands to more than {max_ratio:,} times its compressed size, which "
                    "is the limit. If it is intact, decompress it first or export it as CSV."
                )
            if output.tell() + len(block) > max_bytes:
                raise InputError(
                    f"{name} expands to more than {max_bytes >> 20:,} MiB, which is the limit for "
                    "the available memory. Decompress it first, or split it into several files."
                )
            output.write(block)
        return output.getvalue()


def list_zip_members(content: FileContent, name: str) -> list[str]:
    """Return the distinct names of the files in the zip archive `content`."""
    with _convert_errors(name), files.open_content(content) as file:
        member_names = zipfile.ZipFile(file).namelist()
    if len(set(member_names)) < len(member_names):
        raise InputError(f"{name} has several members of one name. Extract or rename them.")
    return [member for member in member_names if not member.endswith("/")]


def _select_tables(member_names: list[str], name: str) -> list[str]:
    """Select members as for a directory, except that a single member may have any suffix."""
    parts_by_member = {member: PurePosixPath(member).parts for member in member_names}
    candidates = sorted(
        (
            member
            for member, parts in parts_by_member.items()
            if parts and not any(map(files.is_ignored_name, parts))
        ),
        key=lambda member: list(map(files.get_natural_sort_key, parts_by_member[member])),
    )
    if len(candidates) == 1:
        return candidates
    tables = [member for member in candidates if files.is_table_name(parts_by_member[member][-1])]
    if not tables:
        raise InputError(
            f"The zip archive {name} contains no CSV, Parquet, JSON Lines or xlsx file. "
            "Extract it, and specify the table."
        )
    files.check_no_compressed_copies(tables, name)
    if skipped_names := sorted(set(candidates) - set(tables)):
        progress.log_note(files.format_skipped_files(name, skipped_names))
    return tables


def _escape_name(member: str) -> str:
    """Escape terminal control characters, as the name appears in messages."""
    return member if member.isprintable() else repr(member)


@contextmanager
def _convert_errors(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except MemoryError:
        raise InputError(f"{name} does not fit in memory. Decompress it first.") from None
    except _DECOMPRESSION_ERRORS as error:
        raise InputError(
            f"Cannot read {name}: {files.get_error_reason(error)[:200]}. "
            "Check the file, or decompress it first."
        ) from None

"""Folders and files in S3-compatible object storage, through s3fs. Whatever goes wrong there is an `OSError`.

Credentials, region and endpoint are found as by any AWS client, such as in `AWS_*` variables.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Self

PART_BYTES = 8 * 1024 * 1024
"""The size of an upload's part, which is held in memory. An object has at most 10,000 parts."""

# A sensor's tick has a minute, which the defaults would spend on one request to a silent server.
_CLIENT = {"connect_timeout": 5, "read_timeout": 20, "retries": {"mode": "standard", "total_max_attempts": 2}}
_ATTEMPTS = 2


@dataclass(frozen=True)
class ObjectPath:
    bucket: str
    key: str = ""

    @classmethod
    def parse(cls, url: str) -> Self:
        """Parses an `s3://` URL. Errors never quote the URL, since it may hold a secret."""
        if not (match := re.fullmatch(r"s3://([\w.-]+)(?:/([^?@]*))?", url)):
            raise ValueError("it should be a folder, or a URL such as s3://bucket/folder, without credentials")
        if find_spec("s3fs") is None:
            raise ValueError("object storage needs an extra. Install hery-pipelines[s3]")
        return cls(match[1], (match[2] or "").strip("/"))

    def __truediv__(self, name: str) -> Self:
        return type(self)(self.bucket, f"{self.key}/{name}" if self.key else name)

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}"

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]


AnyPath = Path | ObjectPath


class ObjectVersion(NamedTuple):
    """An object as it was listed. Another object may replace it at any time."""

    path: ObjectPath
    size: int
    modified: datetime
    etag: str


@contextmanager
def _storage() -> Iterator[Any]:
    from botocore.exceptions import BotoCoreError
    from s3fs import S3FileSystem

    # Cloudflare R2 takes a multipart upload only if its parts are equal.
    parts = {"default_block_size": PART_BYTES, "fixed_upload_size": True}
    storage = S3FileSystem(use_listings_cache=False, config_kwargs=_CLIENT, **parts)
    storage.retries = _ATTEMPTS
    try:
        yield storage
    except BotoCoreError as error:  # s3fs translates only the server's answers.
        raise OSError(str(error)) from error


def _pages(bucket: str, prefix: str, **query: object) -> Iterator[dict[str, Any]]:
    # Not `ls`, which tidies away the empty names that a key may have between two slashes.
    while True:
        with _storage() as storage:
            page = storage.call_s3("list_objects_v2", Bucket=bucket, Prefix=prefix, **query)
        yield page
        if not page.get("IsTruncated"):
            return
        query["ContinuationToken"] = page["NextContinuationToken"]


def _versions(bucket: str, page: dict[str, Any]) -> list[ObjectVersion]:
    return [
        ObjectVersion(ObjectPath(bucket, each["Key"]), each["Size"], each["LastModified"], each["ETag"])
        for each in page.get("Contents", ())
    ]


def list_folder(folder: ObjectPath) -> tuple[list[ObjectPath], list[ObjectVersion]]:
    """Returns the folders and the files that are directly in a folder."""
    folders: list[ObjectPath] = []
    files: list[ObjectVersion] = []
    for page in _pages(folder.bucket, (folder / "").key, Delimiter="/"):
        folders += [ObjectPath(folder.bucket, each["Prefix"][:-1]) for each in page.get("CommonPrefixes", ())]
        files += [each for each in _versions(folder.bucket, page) if each.path.name]  # Else it marks the folder.
    return [each for each in folders if each.key], files


def list_all(folder: ObjectPath) -> list[ObjectVersion]:
    """Returns the files in a folder and in the folders below it."""
    return [each for page in _pages(folder.bucket, (folder / "").key) for each in _versions(folder.bucket, page)]


def find_object(path: ObjectPath) -> ObjectVersion | None:
    # From a listing, since some stores give a single object's time less exactly.
    first = _versions(path.bucket, next(_pages(path.bucket, path.key, MaxKeys=1)))
    return next((each for each in first if each.path == path), None)


def is_current(version: ObjectVersion) -> bool:
    return find_object(version.path) == version


def remove_object(path: ObjectPath) -> None:
    with _storage() as storage:
        storage.call_s3("delete_object", Bucket=path.bucket, Key=path.key)


@contextmanager
def open_object(version: ObjectVersion) -> Iterator[BinaryIO]:
    """Opens exactly this version for reading. Raises if it has been replaced, even during the read."""
    with _storage() as storage, storage.open(str(version.path), "rb") as file:
        # s3fs holds every later request to the ETag that it found on opening.
        if file.details["ETag"] != version.etag:
            raise FileNotFoundError("It has been replaced.")
        yield file


def copy_object(source: ObjectPath, target: ObjectPath) -> None:
    with _storage() as storage:
        storage.cp_file(str(source), str(target))


def delete_object(version: ObjectVersion) -> None:
    """Deletes this version, but not one that replaced it. It checks first, since some stores ignore `IfMatch`."""
    if is_current(version):
        with _storage() as storage:
            storage.call_s3("delete_object", Bucket=version.path.bucket, Key=version.path.key, IfMatch=version.etag)


def write_object(path: ObjectPath, chunks: Iterable[bytes]) -> int:
    """Uploads the chunks, and returns their size. The object appears only after the last part."""
    with _storage() as storage:
        # Otherwise closing the file would publish it, even after an error.
        file = storage.open(str(path), "wb", autocommit=False)
        try:
            size: int = sum(map(file.write, chunks))
            file.close()
            file.commit()
        except BaseException:
            file.closed = True
            with suppress(Exception):
                file.discard()
            raise
    return size

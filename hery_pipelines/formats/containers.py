"""Unpacks an upload that is compressed with gzip, or is the one file in a zip archive."""

import gzip
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from typing import IO, BinaryIO
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

from hery_pipelines.formats.base import FileRefusal, Upload, unpacks_too_large
from hery_pipelines.formats.signatures import ZIP_ERRORS, kind_of
from hery_pipelines.options import ImportOptions
from hery_pipelines.settings import MEGABYTE, Settings, load_settings

ZIP = "zip"
"""Stands for the format of a file that is known only once its archive is open."""
_SYSTEM_FILES = ("__MACOSX/", ".", "Thumbs.db")


def is_packed(path: Path) -> bool:
    return kind_of(path) in ("gzip", "zip")


def unpack(upload: Upload, folder: Path) -> tuple[Path, str]:
    """Returns the file to read and the name of its format. A gzip file or a zip of one file is unpacked in `folder`."""
    kind, name = kind_of(upload.path), upload.options.format or "csv"
    if kind != "gzip" and (kind != "zip" or name in ("xlsx", "ods")):
        return upload.path, "csv" if name == ZIP else name  # That reader says what else the file is.
    with ExitStack() as stack, (target := folder / "unpacked").open("wb") as file:
        if kind == "gzip":
            source: IO[bytes] | gzip.GzipFile = stack.enter_context(gzip.open(upload.path))
        else:
            with _refusing_damage():
                archive = stack.enter_context(ZipFile(upload.path))
                member = _only_file(archive, upload.settings)
                source = stack.enter_context(archive.open(member))
            name = PurePath(member.filename).suffix if name == ZIP else name
        _copy(source, file, upload.settings)
    return target, "csv" if name in ("", ZIP) else name


@contextmanager
def _refusing_damage() -> Iterator[None]:
    try:
        yield
    except ZIP_ERRORS:
        raise FileRefusal("The compressed file is damaged or was cut short. Send it again, or unpacked.") from None


def _only_file(archive: ZipFile, settings: Settings) -> ZipInfo:
    files = [
        each
        for each in archive.infolist()
        if not (each.is_dir() or each.filename.startswith(_SYSTEM_FILES) or PurePath(each.filename).name[:1] == ".")
    ]
    if len(files) != 1:
        raise FileRefusal(f"The zip archive holds {len(files):,} files. Unpack it, and import one file at a time.")
    # zipfile unpacks other methods without a bound.
    if files[0].flag_bits & 1 or files[0].compress_type not in (ZIP_STORED, ZIP_DEFLATED):
        raise FileRefusal("The zip archive has a password, or an unusual compression. Unpack it first.")
    if files[0].file_size > settings.max_unpacked_mb * MEGABYTE:
        raise unpacks_too_large(settings)
    return files[0]


def _copy(source: IO[bytes] | gzip.GzipFile, target: IO[bytes], settings: Settings) -> None:
    while True:
        with _refusing_damage():
            block = source.read(MEGABYTE)
        if not block:
            return
        if target.tell() + len(block) > settings.max_unpacked_mb * MEGABYTE:
            raise unpacks_too_large(settings)
        target.write(block)


@contextmanager
def unpacked(path: Path, options: ImportOptions) -> Iterator[BinaryIO]:
    """Opens the bytes that a reader would get."""
    upload = Upload(path, options, load_settings(), len)
    with TemporaryDirectory(dir=path.parent) as folder, unpack(upload, Path(folder))[0].open("rb") as file:
        yield file

"""The rules that local and S3 drop folders share: when a file is ready, and which import it becomes."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import PurePath
from typing import NamedTuple

import sqlalchemy as sa

from hery_pipelines.errors import DatabaseUnavailableError, DeclarationError, HeryError, OptionsError
from hery_pipelines.formats.base import FileRefusal, file_too_large
from hery_pipelines.ledger.entries import Request, find_entry
from hery_pipelines.ledger.folder import ImportFolder
from hery_pipelines.messages import listed, quoted, replace_surrogates
from hery_pipelines.options import ImportOptions
from hery_pipelines.outcome import Outcome
from hery_pipelines.registry import Registry
from hery_pipelines.remedies import FOR_DROPPED_FILES, reword
from hery_pipelines.resource import Importable, Resource, own_options, scope_of
from hery_pipelines.runs.choices import Memory
from hery_pipelines.runs.notify import RESULTS
from hery_pipelines.runs.submit import check_database, complete_options, name_of, record_import
from hery_pipelines.settings import load_settings

UNFINISHED_SUFFIXES = (".part", ".filepart", ".partial", ".crdownload", ".tmp")
SYSTEM_FILES = ("thumbs.db", "desktop.ini")

INCOMPLETE_FILE_FACTOR = 30
"""How many times longer a file must stay unchanged if it may be an incomplete copy that has stalled."""


class SeenFile(NamedTuple):
    """A file that has not been taken yet."""

    size: int
    modified: float
    since: float
    """Since when it has had this size and this modification time."""
    grew: bool = False


SeenFiles = dict[str, SeenFile]
OnRefusal = Callable[[str, str], object]
"""Is given the path of a file that cannot become an import, and the cause."""

log = logging.getLogger("hery_pipelines")


def observe(states: Mapping[str, tuple[int, float]], before: Mapping[str, SeenFile], now: float) -> SeenFiles:
    """Returns the files seen so far, updated from `states`, which has each file's size and modification time."""
    seen = {}
    for path, (size, modified) in states.items():
        last = before.get(path, SeenFile(size, modified, now))
        grew = last.grew or size > last.size
        seen[path] = last if last[:2] == (size, modified) else SeenFile(size, modified, now, grew)
    return seen


def ready_files(seen: SeenFiles, now: float, may_be_partial: Callable[[str], bool]) -> list[str]:
    """Returns the files that have been unchanged for long enough to import, in their order of arrival."""
    seconds = load_settings().settle_seconds
    paths = [path for path, each in seen.items() if now - each.since >= seconds]
    ready, blocked_folders = [], set()
    for path in sorted(paths, key=lambda path: (seen[path].since, seen[path].modified, path)):
        # Later files wait behind a held one, or its older values would overwrite theirs.
        if (folder := PurePath(path).parent) in blocked_folders:
            continue
        if now - seen[path].since < seconds * INCOMPLETE_FILE_FACTOR and may_be_partial(path):
            blocked_folders.add(folder)
        else:
            ready.append(path)
    return ready


def declaration_for(registry: Registry, dropped: PurePath) -> Resource | Importable | None:
    return registry.imports.get(dropped.parts[0]) if dropped.parent.parts else None


def is_for_sync(registry: Registry, dropped: PurePath) -> bool:
    declaration = declaration_for(registry, dropped)
    return declaration is not None and own_options(declaration).mode == "sync"


def is_ignored(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower().endswith(UNFINISHED_SUFFIXES) or name.lower() in SYSTEM_FILES


def is_watched(folder_name: str, is_top_level: bool, registry: Registry) -> bool:
    if folder_name == RESULTS:
        return is_top_level and RESULTS in registry.imports
    return not folder_name.startswith(".")


@contextmanager
def logging_errors(path: PurePath | str) -> Iterator[None]:
    """Logs one file's error, so that it does not block the other files. The next sweep tries that file again."""
    try:
        yield
    except (DatabaseUnavailableError, sa.exc.DBAPIError):
        raise
    except Exception as error:
        log.warning("%s could not be taken from the drop folder: %s", replace_surrogates(path), error)


def queue_once(engine: sa.Engine, import_id: str, dropped: PurePath, queue: Callable[[], None]) -> Outcome | None:
    """Calls `queue` unless the ledger already has the import. Returns a refusal if the file cannot be imported."""
    try:
        if find_entry(engine, import_id) is None:
            queue()
    except (DatabaseUnavailableError, DeclarationError):  # Not the file's fault; a migration may fix it.
        raise
    except (HeryError, FileRefusal) as cause:
        ImportFolder(import_id).remove()
        log.warning("%s was not imported. %s", replace_surrogates(dropped), cause)
        resource = replace_surrogates(next(iter(dropped.parent.parts), "this file"))
        error = (cause if isinstance(cause, FileRefusal) else FileRefusal(str(cause))).as_error()
        error.message = reword(error.message, FOR_DROPPED_FILES)
        return Outcome(id=import_id, resource=resource, status="refused", error_count=1, errors=[error])
    return None


def queue_file(
    registry: Registry,
    engine: sa.Engine,
    import_id: str,
    dropped: PurePath,
    size: int,
    store: Callable[[ImportFolder], object],
) -> None:
    """Queues the file that was `dropped` at this path in the drop folder. Raises if it cannot become an import."""
    folder = dropped.parent
    if not folder.parts:
        raise OptionsError(f"Drop the file in the folder of its resource: {listed(list(registry.imports), 'or')}.")
    if replace_surrogates(folder) != str(folder):
        raise OptionsError(f'The name of the folder "{replace_surrogates(folder)}" is not UTF-8. Rename it.')
    name, *values = folder.parts
    declaration = registry.importable(name)
    scope = scope_of(declaration)
    if len(values) != len(scope):
        expected = "/".join([name, *(f"<{column}>" for column in scope)])
        raise OptionsError(f"Files for {name} go in the folder {expected}/. Drop it there.")
    file_name, settings = name_of(dropped), load_settings()
    options = ImportOptions(scope=dict(zip(scope, values, strict=True)) or None)
    options = complete_options(declaration, options, file_name, engine)
    check_database(declaration, engine)
    if size > settings.max_file_bytes:
        raise file_too_large(settings)
    store(stored := ImportFolder(import_id))
    stored.publish(stored.upload)
    request = Request(options=options, file_name=file_name, for_queue=True, dropped_in=str(folder))
    if known := Memory(declaration, options.scope, engine).recall(stored.upload, options):
        request.options = known.choices.added_to(declaration, options)
        source = f"{quoted(known.file_name or 'a file')} on {known.made}"
        request.warnings = [f"This file was read with the choices that were made in the admin for {source}."]
    record_import(declaration, engine, import_id, request)

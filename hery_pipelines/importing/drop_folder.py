"""Takes in the files that are dropped in `uploads/<name>/`, each once, whenever the process may die.

A file is first renamed into a hidden folder that bears its import's id. Every later step can be done again.
"""

import logging
import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil
import sqlalchemy as sa

from hery_pipelines.cells.problem import listed
from hery_pipelines.database import ledger
from hery_pipelines.database.ledger import Request
from hery_pipelines.errors import DatabaseUnavailableError, HeryError, OptionsError
from hery_pipelines.formats.base import FileRefusal, file_too_large
from hery_pipelines.importing import intake
from hery_pipelines.importing.folder import ImportFolder
from hery_pipelines.importing.telling import RESULTS, write_answer
from hery_pipelines.options import ImportOptions
from hery_pipelines.outcome import Outcome, RowError
from hery_pipelines.registry import Registry
from hery_pipelines.resource import Resource
from hery_pipelines.settings import MEGABYTE, load_settings

TAKEN = ".taken"
UNFINISHED_SUFFIXES = (".part", ".filepart", ".partial", ".crdownload", ".tmp")
SYSTEM_FILES = ("thumbs.db", "desktop.ini")

Sightings = dict[str, list[float]]
"""For each file that has not settled: its size, its modification time, and since when it has had both."""

log = logging.getLogger("hery_pipelines")


class DropFolder:
    def __init__(self, registry: Registry, engine: sa.Engine) -> None:
        self._registry, self._engine, self._settings = registry, engine, load_settings()
        self._root = self._settings.upload_dir

    def sweep(self, before: Mapping[str, list[float]], deadline: float) -> Sightings:
        """Takes what has settled, until the monotonic `deadline`. Returns what the next sweep is to be given."""
        for name in self._registry.imports:
            with suppress(OSError):
                (self._root / name).mkdir(parents=True, exist_ok=True)
        files, claims = self._look()
        now, sightings = time.time(), Sightings()
        for path in files:
            with suppress(OSError):
                state, earlier = _state(path), before.get(str(path), [])
                sightings[str(path)] = earlier if earlier[:2] == state else [*state, now]
        settled = [path for path, (_, _, since) in sightings.items() if now - since >= self._settings.settle_seconds]
        being_written = _open_for_writing() if settled else set()
        settled.sort(key=lambda path: (sightings[path][2], sightings[path][1], path))  # In their order of arrival.

        for path in [*claims, *(Path(path) for path in settled if path not in being_written)]:
            if time.monotonic() > deadline:
                break
            try:
                if path in claims:
                    self._finish(path)
                elif _state(path) == sightings[str(path)][:2]:  # It may have been replaced while others were taken.
                    self._finish(self._claim(path))
                    del sightings[str(path)]
            except (DatabaseUnavailableError, sa.exc.DBAPIError):
                raise
            except Exception as error:  # One file must not hold up the rest. It is tried again by the next sweep.
                log.warning("%s could not be taken from the drop folder: %s", _legible(path), error)
        return sightings

    def _look(self) -> tuple[list[Path], list[Path]]:
        """The dropped files, and the claims whose taking was cut short."""
        files: list[Path] = []
        claims: list[Path] = []
        for place, folders, names in os.walk(self._root):
            folder = Path(place)
            if TAKEN in folders and not (folder / TAKEN).is_symlink():
                claims += _claims_in(folder / TAKEN)
            ours = () if folder == self._root and RESULTS in self._registry.imports else (RESULTS,)
            folders[:] = [name for name in folders if not name.startswith(".") and name not in ours]
            links = [name for name in folders if (folder / name).is_symlink()]  # Not followed, but answered.
            files += [folder / name for name in names + links if not _is_passed_over(name)]
        return files, sorted(claims, key=lambda claim: claim.stat().st_mtime)

    @staticmethod
    def _claim(path: Path) -> Path:
        if (path.parent / TAKEN).is_symlink():
            raise PermissionError(f"{TAKEN} is a link, and is not followed")
        claim = path.parent / TAKEN / intake.new_id()
        claim.mkdir(parents=True)
        try:
            path.rename(claim / path.name)
        except OSError:
            claim.rmdir()
            raise
        return claim

    def _finish(self, claim: Path) -> None:
        for claimed in list(claim.iterdir())[:1]:  # It is empty if a sweep died just after its first or last step.
            self._take(claimed)
        claim.rmdir()

    def _take(self, claimed: Path) -> None:
        import_id, dropped_in = claimed.parent.name, claimed.parents[2]
        if ledger.find(self._engine, import_id) is None:
            try:
                self._record(claimed, import_id, dropped_in.relative_to(self._root))
            except DatabaseUnavailableError:
                raise
            except FileRefusal as error:
                self._hand_back(claimed, import_id, dropped_in, str(error), error.code)
            except HeryError as error:
                self._hand_back(claimed, import_id, dropped_in, str(error))
        claimed.unlink(missing_ok=True)

    def _record(self, claimed: Path, import_id: str, place: Path) -> None:
        if claimed.is_symlink() or not claimed.is_file():
            raise OptionsError("This is a link or a device, and is not followed. Drop a copy of the file itself.")
        if not place.parts:
            raise OptionsError(
                f"Drop the file in the folder of its resource: {listed(list(self._registry.imports), 'or')}."
            )
        if _legible(place) != str(place):
            raise OptionsError(f'The name of the folder "{_legible(place)}" is not UTF-8. Rename it.')
        name, *values = place.parts
        declaration = self._registry.importable(name)
        scope = declaration.scope if isinstance(declaration, Resource) else ()
        if len(values) != len(scope):
            right = "/".join([name, *(f"<{column}>" for column in scope)])
            raise OptionsError(f"Files for {name} go in the folder {right}/. Drop it there.")
        file_name = intake.name_of(claimed)
        options = ImportOptions(scope=dict(zip(scope, values, strict=True)) or None)
        options = intake.complete_options(declaration, options, file_name, self._engine)
        intake.check_database(declaration, self._engine)
        if claimed.stat().st_size > self._settings.max_file_mb * MEGABYTE:
            raise file_too_large(self._settings)
        intake.store(ImportFolder(import_id), claimed)
        request = Request(options=options, file_name=file_name, for_queue=True, dropped_in=str(place))
        scope_key = intake.scope_key(declaration, options.scope, self._engine)
        ledger.add(self._engine, import_id, name, request, scope_key=scope_key)

    def _hand_back(
        self, claimed: Path, import_id: str, dropped_in: Path, reason: str, code: str = "unreadable"
    ) -> None:
        """For a file that cannot become an import: it goes to the results, with the reason."""
        ImportFolder(import_id).remove()
        resource = _legible(next(iter(dropped_in.relative_to(self._root).parts), "this file"))
        error = RowError(None, None, code, reason)
        outcome = Outcome(id=import_id, resource=resource, status="refused", error_count=1, errors=[error])
        stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime(claimed.parent.stat().st_mtime))
        base = write_answer(dropped_in, intake.name_of(claimed) or "", stamp, outcome)
        claimed.rename(f"{base}.original{claimed.suffix[:20]}")
        log.warning("%s was not imported. %s", _legible(dropped_in / claimed.name), reason)


def _state(path: Path) -> list[float]:
    stat = path.lstat()
    return [stat.st_size, stat.st_mtime]


def _legible(path: Path | str) -> str:
    return str(path).encode(errors="replace").decode()


def _claims_in(folder: Path) -> list[Path]:
    named_so = [each for each in folder.iterdir() if re.fullmatch("[0-9a-f]{32}", each.name)]
    return [each for each in named_so if each.is_dir() and not each.is_symlink()]


def _is_passed_over(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower().endswith(UNFINISHED_SUFFIXES) or name.lower() in SYSTEM_FILES


def _open_for_writing() -> set[str]:
    """As far as this process may see. A copy that has stalled looks settled by its size and time alone."""
    return {
        file.path
        for process in psutil.process_iter(["open_files"])
        for file in process.info["open_files"] or ()
        if getattr(file, "mode", "r") != "r"
    }

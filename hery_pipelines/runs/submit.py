"""Submits an import: validates the request, stores the upload, and records it as queued."""

import io
import os
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, BinaryIO

import sqlalchemy as sa

from hery_pipelines.database.preflight import reflect_or_raise
from hery_pipelines.database.scope import scope_key, scope_values
from hery_pipelines.errors import DeclarationError, OptionsError
from hery_pipelines.formats.registry import import_format_name
from hery_pipelines.importing.parse.field_cells import CellRules
from hery_pipelines.importing.parse.headers import HeaderRules
from hery_pipelines.ledger.entries import Request, Target, add_entry, get_entry
from hery_pipelines.ledger.folder import ImportFolder
from hery_pipelines.ledger.tables import ensure_ledger
from hery_pipelines.messages import replace_surrogates
from hery_pipelines.options import ImportOptions, merge_options, merge_value_maps
from hery_pipelines.outcome import UNFINISHED
from hery_pipelines.resource import Importable, Resource, mapping_of, own_options
from hery_pipelines.settings import load_settings

Source = str | os.PathLike[str] | BinaryIO

INHERITED = {
    *("scope", "column_map", "ignore_columns", "timezone", "null_values", "value_map", "constants"),
    *("on_empty", "earliest_year", "percent", "rounding"),
}
"""The options that an amending import inherits from the amended one."""
NOT_INHERITED = {"mode", "on_duplicate", "on_conflict"}
"""The options that an amending import does not inherit, but usually needs again."""


def new_import_id() -> str:
    return uuid.uuid4().hex


def name_of(source: Source) -> str | None:
    name = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
    return replace_surrogates(Path(name).name) if isinstance(name, str | os.PathLike) else None


def check_source(source: Source) -> None:
    if isinstance(source, str | os.PathLike):
        if not Path(source).exists():
            raise OptionsError(f'There is no file "{source}". Check its name, and the folder that it is in.')
        if Path(source).is_dir():
            raise OptionsError(f'"{source}" is a folder. Name a file in it.')
    elif isinstance(source, io.TextIOBase) or not hasattr(source, "read"):
        raise OptionsError(
            'The source must be a path or a binary stream, such as open(path, "rb") or io.BytesIO(data).'
        )


def complete_options(
    declaration: Resource | Importable, options: ImportOptions | None, file_name: str | None, engine: sa.Engine
) -> ImportOptions:
    """Returns the options that the import will run with. Raises if they are invalid, before anything is stored."""
    if not isinstance(declaration, Resource | Importable) or isinstance(declaration, type):
        raise DeclarationError(f"{declaration!r} is neither a Resource nor an Importable: name, columns and consume.")
    if not isinstance(options, ImportOptions | None):
        raise OptionsError("The options must be an ImportOptions.")
    resource = declaration if isinstance(declaration, Resource) else None
    if options and options.amends:
        options = _inherit_options(declaration, options, options.amends, engine)
    merged = merge_options(options, own_options(declaration))
    changes: dict[str, Any] = {"format": import_format_name(merged.format, file_name)}
    if merged.amends and merged.mode == "sync":
        changes["mode"] = "upsert"
    if merged.mode not in (None, "upsert") and (resource is None or (not resource.key and merged.mode != "create")):
        raise OptionsError(
            f'{declaration.name} has no key by which to find stored rows, so it takes no mode "{merged.mode}".'
        )
    # These two raise for options that do not fit the declaration.
    scope_values(declaration, merged.scope, engine)
    CellRules(HeaderRules(declaration, merged), merged)
    return merged.model_copy(update=changes)


def _inherit_options(
    declaration: Resource | Importable, options: ImportOptions, amended_id: str, engine: sa.Engine
) -> ImportOptions:
    ensure_ledger(engine)
    amended = get_entry(engine, amended_id, declaration.name)
    if amended.status in UNFINISHED or amended.pruned:
        state = "pruned, so which rows it wrote is no longer known" if amended.pruned else f"still {amended.status}"
        raise OptionsError(f'The import "{amended_id}" cannot be amended: it is {state}.')
    earlier = amended.request.options
    scopes = [scope_values(declaration, each.scope, engine) for each in (options, earlier) if each.scope]
    if scopes and scopes[0] != scopes[-1]:
        raise OptionsError(f'The import "{amended_id}" was of another scope, so this file cannot amend it.')
    merged = merge_options(options, ImportOptions(**earlier.model_dump(include=INHERITED)))
    # A replacement that is given for one value adds to those that the other rows were read with.
    before, given = earlier.value_map or {}, options.value_map or {}
    return merged.model_copy(update={"value_map": merge_value_maps(before, given)}) if before and given else merged


def check_database(declaration: Resource | Importable, engine: sa.Engine) -> None:
    ensure_ledger(engine)
    if isinstance(declaration, Resource):
        reflect_or_raise(engine, declaration)


def submit_import(
    declaration: Resource | Importable,
    source: Source,
    engine: sa.Engine,
    options: ImportOptions | None,
    run_id: str | None = None,
    import_id: str | None = None,
    **request: Any,
) -> str:
    """Stores the upload, queues the import and returns its id. `request` holds further fields of its `Request`."""
    check_source(source)
    file_name, too_large = request.pop("file_name", name_of(source)), request.pop("too_large", False)
    options = complete_options(declaration, options, file_name, engine)
    check_database(declaration, engine)
    import_id = import_id or new_import_id()
    folder = ImportFolder(import_id)
    try:
        stored = store_upload(folder, source)
        full_request = Request(options=options, file_name=file_name, too_large=too_large or not stored, **request)
        publish_upload(folder)
        record_import(declaration, engine, import_id, full_request, run_id)
    except BaseException:
        with suppress(OSError):
            folder.remove()
        raise
    return import_id


def record_import(
    declaration: Resource | Importable,
    engine: sa.Engine,
    import_id: str,
    request: Request,
    run_id: str | None = None,
    preview: bool = False,
) -> None:
    """Records the import as queued. Call this after the upload is stored."""
    key = scope_key(declaration, request.options.scope, engine)
    if isinstance(declaration, Resource):
        request = request.model_copy(update={"target": target_of(declaration)})
    if request.for_queue:  # Another process will run it.
        ImportFolder(import_id).drop_copies()
    add_entry(engine, import_id, declaration.name, request, run_id, key, preview)


def target_of(resource: Resource) -> Target:
    mapping = mapping_of(resource)
    key, serial = [column.name for column in mapping.key_columns], mapping.table.autoincrement_column
    is_given = (field := mapping.field_of(serial)) is not None and not field.has_default
    is_generated = serial is not None and serial.name not in key and len(mapping.identity) == 1 and not is_given
    generated_id = serial.name if serial is not None and is_generated else None
    return Target(table=mapping.table.fullname, key=key, generated_id=generated_id)


def store_upload(folder: ImportFolder, source: Source) -> bool:
    """Copies the upload into the import's folder. Returns False if it is larger than the limit."""
    limit = load_settings().max_file_bytes
    with ExitStack() as stack:
        try:
            if isinstance(source, str | os.PathLike):
                limit = 0 if Path(source).stat().st_size > limit else limit
                source = stack.enter_context(Path(source).open("rb"))
            return folder.store(source, limit)
        except OSError as error:
            raise OptionsError(f"The file could not be copied into HERY_HOME: {error}.") from error


def publish_upload(folder: ImportFolder) -> None:
    try:
        folder.publish(folder.upload)
    except OSError as error:
        raise OptionsError(f"The file could not be copied to HERY_STORE_URL: {error}.") from error

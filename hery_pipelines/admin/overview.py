"""What the pages and the JSON routes both tell of a resource and of an import."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from hery_pipelines.admin.visitor import Visitor
from hery_pipelines.database import turns
from hery_pipelines.database.counting import count_rows
from hery_pipelines.database.ledger import Entry
from hery_pipelines.database.scope import scope_values
from hery_pipelines.importing.calls import outcome_of
from hery_pipelines.importing.folder import ImportFolder
from hery_pipelines.outcome import UNFINISHED, Outcome
from hery_pipelines.resource import Export, Exportable, Importable, Resource, binding_of, has_secrets


@dataclass(frozen=True)
class Offer:
    """A name, and what the visitor can do with it."""

    name: str
    importable: Resource | Importable | None
    exportable: Resource | Exportable | Export | None
    rows: int | None
    scope: tuple[str, ...]
    """The columns that the visitor must give a value for."""

    @property
    def is_table(self) -> bool:
        return isinstance(self.importable, Resource)

    @property
    def is_scheduled(self) -> bool:
        return isinstance(self.exportable, Export) and self.exportable.schedule is not None


def offers(visitor: Visitor) -> list[Offer]:
    imports, exports = visitor.imports(), visitor.exports()
    return [offer(visitor, name, imports.get(name), exports.get(name)) for name in sorted({*imports, *exports})]


def offer(
    visitor: Visitor,
    name: str,
    importable: Resource | Importable | None,
    exportable: Resource | Exportable | Export | None,
) -> Offer:
    rows, source = None, exportable.source if isinstance(exportable, Export) else exportable
    if isinstance(source, Resource):
        fixed = exportable.options.scope if isinstance(exportable, Export) and exportable.options else None
        given = fixed or visitor.scope_for(source)
        scope = scope_values(source, given, visitor.engine.dialect) if given else {}
        rows = count_rows(visitor.engine, binding_of(source), scope)
    return Offer(name, importable, exportable, rows, visitor.scope_to_choose(importable))


@dataclass(frozen=True)
class Standing:
    """An import as it is now."""

    entry: Entry
    outcome: Outcome
    place: int | None
    """In line, while it is queued."""
    files: dict[str, Path]
    """Those that the visitor may download."""

    @classmethod
    def of(cls, visitor: Visitor, entry: Entry) -> Self:
        outcome = outcome_of(visitor.engine, entry)
        if outcome.status != entry.status:  # It was found abandoned, and has just been ended.
            entry = visitor.entry(entry.id)
        place = turns.place_in_line(visitor.engine, entry) if outcome.status == "queued" else None
        return cls(entry, outcome, place, _files(visitor, entry, outcome))

    @property
    def is_over(self) -> bool:
        return self.outcome.status not in UNFINISHED


def _files(visitor: Visitor, entry: Entry, outcome: Outcome) -> dict[str, Path]:
    recorded = {"errors": outcome.errors_file, "changes": outcome.changes_file, "rejected": outcome.rejected_file}
    recorded["conflicts"] = str(ImportFolder(entry.id).conflicts)
    # The rejected rows keep their secret cells, so they go back only to whoever sent them.
    if entry.request.requested_by != visitor.name and has_secrets(visitor.importable(entry.resource)):
        del recorded["rejected"]
    # By name, since the process that wrote them may see HERY_HOME at another path.
    paths = {kind: ImportFolder(entry.id).path / Path(path).name for kind, path in recorded.items() if path}
    return {kind: path for kind, path in paths.items() if path.exists()}

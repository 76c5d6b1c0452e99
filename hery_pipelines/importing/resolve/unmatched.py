"""Lists the values of a file that fit no choice or related record, with suggestions."""

from collections import Counter
from collections.abc import Mapping
from contextlib import closing
from itertools import chain, islice

import sqlalchemy as sa

from hery_pipelines.codecs.cells import fold, value_text
from hery_pipelines.importing.batch import Batch
from hery_pipelines.importing.resolve.lookup.fields import Lookups
from hery_pipelines.importing.resolve.plan import Plan
from hery_pipelines.importing.row_errors import LONGEST_VALUE
from hery_pipelines.mapping.fields import Field, LinkedField
from hery_pipelines.outcome import Unmatched
from hery_pipelines.remedies import Remedy

MAX_UNMATCHED = 200
MAX_SUGGESTIONS = 3
MAX_NAMES_COMPARED = 100_000
_LEAST_LIKENESS = 70


class UnmatchedValues:
    """Counts the first distinct values that fit no choice or record, and then finds the ones that are like them."""

    def __init__(self, fields: Mapping[str, Field], lookups: Lookups) -> None:
        self._fields, self._lookups = fields, lookups
        self._found: dict[tuple[str, str], Unmatched] = {}

    def add(self, batch: Batch, plan: Plan) -> None:
        for _, faults in sorted(plan.faults.items()):
            for fault in faults:
                field = self._fields.get(fault.field or "")
                if field and fault.option == Remedy.MAP_VALUE.option and fault.code != "ambiguous_value":
                    self._count(field, fault.value, 1, created=False)
        for each in self._lookups.fields:
            if missing := self._lookups.missing_names(each, plan.written_names(batch, each)):
                if len(self._found) >= MAX_UNMATCHED:
                    missing = {name for name in missing if (each.name, fold(name)) in self._found}
                uses = each.uses_in(plan.written_values(batch, each.name)) if missing else ()
                counts = Counter(name for _, name in uses if name in missing)
                for name in counts:
                    self._count(each, value_text(name), counts[name], created=True)

    def _count(self, field: Field, value: str | None, rows: int, created: bool) -> None:
        if value is None or field.secret:
            return
        if (key := (field.name, fold(value))) in self._found:
            self._found[key].rows += rows
        elif len(self._found) < MAX_UNMATCHED:
            self._found[key] = Unmatched(column=field.heading, value=value[:LONGEST_VALUE], rows=rows, created=created)

    def with_suggestions(self, connection: sa.Connection) -> list[Unmatched]:
        for name in dict.fromkeys(name for name, _ in self._found):
            field, candidates = self._fields[name], self._fields[name].codec.choices
            if isinstance(field, LinkedField) and not field.link.exact:
                with closing(self._lookups.cache[name].all_names(connection)) as chunks:
                    candidates = list(map(value_text, islice(chain.from_iterable(chunks), MAX_NAMES_COMPARED)))
            _suggest({folded: each for (owner, folded), each in self._found.items() if owner == name}, candidates)
        return list(self._found.values())


def _suggest(unmatched: Mapping[str, Unmatched], candidates: list[str]) -> None:
    if not candidates:
        return
    from rapidfuzz import fuzz, process

    by_folded = {fold(each): each for each in candidates}
    choices = list(by_folded)
    for folded, each in unmatched.items():
        like = process.extract(folded, choices, scorer=fuzz.ratio, limit=MAX_SUGGESTIONS, score_cutoff=_LEAST_LIKENESS)
        each.suggestions = [by_folded[choice] for choice, _, _ in like]

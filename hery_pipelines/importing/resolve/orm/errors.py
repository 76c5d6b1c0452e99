"""Turns what a model's code raises or does to a row into that row's fault."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm.exc import FlushError, StaleDataError

from hery_pipelines.codecs.base import CellError
from hery_pipelines.codecs.cells import value_text
from hery_pipelines.database.errors import RefusedRowError, SkippedRowError, first_line
from hery_pipelines.errors import HeryError
from hery_pipelines.importing.batch import Batch, Fault, Faults
from hery_pipelines.importing.resolve.orm.access import ModelAccess
from hery_pipelines.importing.resolve.orm.instances import BatchInstances
from hery_pipelines.importing.resolve.orm.key_changes import KeyParts, KeysChanged, Moment
from hery_pipelines.importing.resolve.plan import Plan
from hery_pipelines.importing.row_errors import cell_fault, redacted_sentence, secret_texts
from hery_pipelines.mapping.model import TableMapping
from hery_pipelines.messages import listed
from hery_pipelines.sql_types import Key

_NOT_THE_ROWS_FAULT = (
    sa.exc.StatementError,
    sa.exc.PendingRollbackError,
    SkippedRowError,
    HeryError,
    KeysChanged,
    OSError,
    MemoryError,
)


class ModelRefusal(RefusedRowError):
    """The model's code refused rows. If it is not known which, `faults` is empty and `cause` says why."""

    def __init__(self, faults: Faults | None = None, cause: Exception | None = None, field: str | None = None) -> None:
        self.faults = faults or Faults()
        self.cause = cause and cause.with_traceback(None)
        self.field = field


@contextmanager
def refusing(field: str | None = None) -> Iterator[None]:
    """Turns an exception of the model's code into a `ModelRefusal` of the rows that are being written."""
    try:
        yield
    except (StaleDataError, FlushError):
        raise SkippedRowError from None
    except Exception as error:
        if isinstance(error, (*_NOT_THE_ROWS_FAULT, ModelRefusal)):
            raise
        raise ModelRefusal(cause=error, field=field) from None


def model_fault(mapping: TableMapping, batch: Batch, position: int, error: Exception, name: str | None = None) -> Fault:
    """Words an exception of the model's code, as a fault of the field `name` if that is known."""
    is_refusal = isinstance(error, ValueError | AssertionError)
    secrets = secret_texts(mapping.fields, batch.cells, position)
    if is_refusal:
        reason = "is not accepted: " + redacted_sentence(str(error) or "the application refuses it", secrets)
    else:
        message = redacted_sentence(f"{type(error).__name__}: {error}", secrets)
        reason = f"broke one of the application's checks. Tell its owner: {message}"
    if name is None or name not in batch.cells:
        return Fault(None, "invalid", f"This row {reason}")
    return cell_fault(mapping.fields[name], batch.cells[name][position], CellError(reason))


def run_rows(
    model: ModelAccess, instances: BatchInstances, batch: Batch, positions: Iterable[int], faults: Faults
) -> dict[int, Any]:
    """Makes or changes each row's instance. Adds a fault for each row that the model's code refuses."""
    made = {}
    for position in positions:
        try:
            made[position] = instances.change(position) if position in instances.stored else instances.create(position)
        except Exception as error:
            # After a failed flush, which a query in the model's code may cause, the fault is some earlier row's.
            if isinstance(error, _NOT_THE_ROWS_FAULT) or not instances.session.is_active:
                raise
            values = instances.changed_values if position in instances.stored else instances.new_values
            name = _field_that_raises(model, values(position), error)
            faults[position] = [model_fault(model.tables.mapping, batch, position, error, name)]
    return made


def _field_that_raises(model: ModelAccess, values: Mapping[str, Any], error: Exception) -> str | None:
    """Returns the field whose attribute, set alone, raises the same error."""
    for field in model.tables.mapping.fields.values():
        if not field.link and field.attribute in values:
            try:
                setattr(model.mapper.class_manager.new_instance(), field.attribute, values[field.attribute])
            except Exception as own:
                if (type(own), first_line(own)) == (type(error), first_line(error)):
                    return field.name
    return None


def check_keys(
    model: ModelAccess,
    created: Mapping[int, Any],
    keys: Sequence[Key | None],
    earlier: Mapping[int, Moment],
    moment: Moment,
) -> None:
    """Raises `KeysChanged` if new instances have other keys than those under which no stored row was found."""
    mapping, changed = model.tables.mapping, dict[int, KeyParts]()
    for index, field in enumerate(mapping.key):
        if not field.link and field.column is not None:
            stored = model.stored_values(mapping.model, created.values(), field.column)
            for position, value in zip(created, stored, strict=True):
                key = keys[position]
                if key and value != key[index] and value is not None and not field.codec.are_equal(value, key[index]):
                    changed.setdefault(position, {})[index] = value
    if unstable := [n for n in changed if moment == earlier.get(n) == Moment.FLUSH]:
        message = "The application gives this row another key each time that it is saved. Tell its owner."
        raise ModelRefusal({n: [Fault(None, "invalid", message)] for n in unstable})
    if new := {n: parts for n, parts in changed.items() if earlier.get(n, Moment.SETTER) < moment}:
        raise KeysChanged(new, moment)


def check_scope(model: ModelAccess, instances: Mapping[int, Any]) -> Faults:
    """Returns a fault for each instance that the model's code has moved out of the scope."""
    mapping, faults = model.tables.mapping, Faults()
    for name, column in mapping.scope.items():
        stored = model.stored_values(mapping.model, instances.values(), column)
        as_loaded = model.converter.codec(column).as_loaded
        for position, value in zip(instances, stored, strict=True):
            if name in vars(instances[position]) and as_loaded(value) != model.tables.scope[column.name]:
                message = f"The application would save this row under another {name}. Tell its owner."
                faults[position] = [Fault(None, "invalid", message)]
    return faults


def kind_faults(mapping: TableMapping, batch: Batch, plan: Plan) -> Faults:
    """Finds the rows whose discriminator the application could not load: an unknown one, or one of other tables."""
    mapper = mapping.model.mapper
    field = mapping.field_of(mapper.polymorphic_on) if mapper and isinstance(mapper.polymorphic_on, sa.Column) else None
    if field is None or field.name not in batch.cells:
        return {}
    kinds = {value_text(each) for each in mapping.model.storable_kinds}
    error = CellError(f"is not a kind of row that this import can store. Use {listed(sorted(kinds), 'or')}.")
    values = plan.written_values(batch, field.name).items()
    unknown = (n for n, value in values if value is not None and value_text(value) not in kinds)
    return {n: [cell_fault(field, batch.cells[field.name][n], error)] for n in unknown}

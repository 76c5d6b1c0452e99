"""Exports that are not one table: a scheduled query, and rows that Python works out."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta

import sqlalchemy as sa

from hery_pipelines import Export, ExportOptions
from resources.database import connect
from resources.models import Contact


def added_between(start: datetime, end: datetime) -> sa.Select[str, str]:
    # In UTC, because SQLite compares times without their zones.
    added = (Contact.created_at >= start.astimezone(UTC)) & (Contact.created_at < end.astimezone(UTC))
    return sa.select(Contact.email, Contact.name).where(added).order_by(Contact.email)


class UpcomingBirthdays:
    """An Exportable: whose birthday falls in the next thirty days."""

    name = "upcoming_birthdays"
    columns = ("day", "name", "turns")

    def rows(self) -> Iterator[tuple[date, str, int]]:
        with connect() as connection:
            for day in (date.today() + timedelta(days=ahead) for ahead in range(30)):
                on_that_day = [sa.extract(part, Contact.birthday) == getattr(day, part) for part in ("month", "day")]
                query = sa.select(Contact.name, sa.extract("year", Contact.birthday)).where(*on_that_day)
                for name, born in connection.execute(query.order_by(Contact.name)):
                    yield day, name, day.year - int(born)


new_contacts = Export(
    "new_contacts", added_between, schedule="0 6 * * 1", timezone="Europe/Paris", options=ExportOptions(format="xlsx")
)
upcoming_birthdays = UpcomingBirthdays()

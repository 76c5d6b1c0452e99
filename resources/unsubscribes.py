"""An import that is not one table's rows."""

from collections.abc import Sequence

import sqlalchemy as sa

from hery_pipelines import Consumed, Row, RowError
from resources.database import connect
from resources.models import Contact


class Unsubscribes:
    """An Importable: takes each listed address off the newsletter."""

    name = "unsubscribes"
    columns = ("email",)

    def consume(self, rows: Sequence[Row]) -> Consumed:
        errors = []
        with connect() as connection:
            for row in rows:
                email = str(row["email"]).lower()
                if not connection.execute(sa.update(Contact).filter_by(email=email).values(subscribed=False)).rowcount:
                    errors.append(RowError(row.row, "email", "not_found", "No contact has this address.", email))
        return Consumed(accepted=len(rows) - len(errors), rejected=len(errors), errors=errors)


unsubscribes = Unsubscribes()

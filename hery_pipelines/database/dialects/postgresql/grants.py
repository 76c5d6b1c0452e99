"""Revokes PostgreSQL's default privileges from the ledger, because it holds old and new values."""

import sqlalchemy as sa

from hery_pipelines.database.names import qualified_name, query_catalog

NEEDED = ["DELETE", "INSERT", "SELECT", "UPDATE"]
"""The privileges that the manual says to grant to a role that imports."""
# With the table's number, since restoring a dump makes a new table, which gets the default privileges again.
_MARK = "'Default privileges were revoked from table ' || pg_class.oid"
_UNMARKED = f"""
select pg_has_role(relowner, 'USAGE') and obj_description(oid, 'pg_class') is distinct from {_MARK}
from pg_class where oid = cast(:name as regclass)
"""
_GRANTS = """
select case grantee when 0 then 'public' else cast(cast(grantee as regrole) as text) end,
    array_agg(distinct privilege_type order by privilege_type),
    array(select distinct by_default.privilege_type from pg_default_acl, aclexplode(defaclacl) by_default
          where defaclrole = relowner and defaclobjtype = 'r' and defaclnamespace in (0, relnamespace)
          and by_default.grantee = granted.grantee order by 1)
from pg_class, aclexplode(relacl) granted where pg_class.oid = cast(:name as regclass) and grantee <> relowner
group by granted.grantee, relowner, relnamespace
"""


def has_default_grants(connection: sa.Connection, table: sa.Table) -> bool:
    return bool(query_catalog(connection, _UNMARKED, table).scalar())


def revoke_default_grants(connection: sa.Connection, table: sa.Table, just_created: bool) -> None:
    """Revokes the default privileges and marks the table, so that whatever is granted later stays.

    On a table that was there before, a grant stays if it differs from the default, or is the one in the manual.
    """
    name = qualified_name(connection, table)
    for role, granted, by_default in query_catalog(connection, _GRANTS, table).all():
        if just_created or (granted == by_default and (granted != NEEDED or role == "public")):
            _execute(connection, f"revoke all on {name} from {role} cascade")
    mark = query_catalog(connection, f"select {_MARK} from pg_class where oid = cast(:name as regclass)", table)
    _execute(connection, f"comment on table {name} is '{mark.scalar()}'")


def _execute(connection: sa.Connection, statement: str) -> None:
    connection.exec_driver_sql(statement, None, {"no_parameters": True})

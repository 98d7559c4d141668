"""The tables as a database has them, at whatever revision it is."""

from sqlalchemy import Connection, MetaData, Table, func, select, text

VERSION_TABLE = "alembic_version"
PASSING = ("workers", "holds", "sign_ins", "identity", VERSION_TABLE)  # of no use in another
ROWS_AT_ONCE = 50


def all_tables(connection: Connection) -> list[Table]:
    """Each after those that it refers to."""
    metadata = MetaData()
    metadata.reflect(connection)
    return metadata.sorted_tables


def last_id(connection: Connection, table: Table) -> int:
    if connection.dialect.name == "sqlite":
        query = "SELECT seq FROM sqlite_sequence WHERE name = :name"
    else:
        query = "SELECT pg_sequence_last_value(pg_get_serial_sequence(:name, 'id')::regclass)"
    counted = connection.scalar(text(query), {"name": table.name})
    return counted or connection.scalar(select(func.max(table.c.id))) or 0


def set_last_id(connection: Connection, table: Table, last: int) -> None:
    if connection.dialect.name == "sqlite":
        queries = [
            "DELETE FROM sqlite_sequence WHERE name = :name",
            "INSERT INTO sqlite_sequence VALUES (:name, :last)",
        ]
    else:
        queries = ["SELECT setval(pg_get_serial_sequence(:name, 'id'), :last)"] if last else []
    for query in queries:
        connection.execute(text(query), {"name": table.name, "last": last})

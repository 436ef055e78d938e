"""The PostgreSQL driver, on psycopg 3."""

from threadkeep.store.postgres.driver import PostgresDriver

__all__ = ["PostgresDriver"]

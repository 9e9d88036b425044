from tests.helpers.state_servers import (
    bucket_url,
    create_database_url,
    database_url,
    postgresql_server,
    sqlite_database,
)

__all__ = ["bucket_url", "create_database_url", "database_url", "postgresql_server", "sqlite_database"]

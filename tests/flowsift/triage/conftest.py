from tests.helpers.state_servers import create_database_url, database, database_url, postgresql_server

__all__ = ["create_database_url", "database", "database_url", "postgresql_server"]

"""Maps that run across machines, on DBOS and PostgreSQL. It needs the extra `fleet`, and only the CLI imports it."""

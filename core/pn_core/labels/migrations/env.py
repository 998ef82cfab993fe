"""Alembic's entry point. `Database` runs it inside a transaction that holds the store's lock."""

from alembic import context

context.configure(
    connection=context.config.attributes["connection"],
    version_table=context.config.attributes["version_table"],
)
context.run_migrations()

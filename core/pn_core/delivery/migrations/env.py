"""Alembic's entry point."""

from pn_core.database import run_migrations

run_migrations()

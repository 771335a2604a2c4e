"""Judging generated events against true ones."""

"""The event record, and selections on it."""

"""Reading and writing events; one module a format."""

"""Events from named columns: those of a ROOT tree, a Parquet file or a CSV table."""

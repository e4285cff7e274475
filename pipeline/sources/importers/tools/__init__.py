"""One module for each tool's layout. Each has an `IMPORTER`, and is found without being listed anywhere."""

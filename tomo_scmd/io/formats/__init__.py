"""Low-level parsers of file formats, which the readers build on."""

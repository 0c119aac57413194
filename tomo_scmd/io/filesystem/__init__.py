"""Format-independent file operations: error translation, atomic writes and fingerprints."""

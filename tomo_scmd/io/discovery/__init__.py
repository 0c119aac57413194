"""Finding scans, numbered series, settings files and sidecar files."""

"""Text summaries, rendered images and previews."""

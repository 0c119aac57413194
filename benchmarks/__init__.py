"""Speed, memory and image quality, compared with other libraries. See docs/benchmarks.md."""

"""The scan model: line integrals with their geometry, weights and diagnostics."""

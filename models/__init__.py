"""Ready-made problems and studies."""

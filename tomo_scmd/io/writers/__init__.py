"""Write results and read them back: one module for each format in `registry.RESULT_FORMATS`."""

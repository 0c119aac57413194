"""Runtime support: JIT compilation, SIMD, threads, host memory and array dispatch."""

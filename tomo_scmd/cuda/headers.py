"""Redirect NVRTC's precompiled headers to a temporary directory owned by this process.

By default NVRTC writes them, 100 MB each, to the working directory, which may be read-only or
shared with other workers that use the same filenames. CuPy has no setting for the directory, so
its compile method is patched.
"""

import atexit
import tempfile
from typing import Any

from cupy.cuda import compiler

_original_compile = compiler._NVRTCProgram.compile
_pch_directory = tempfile.TemporaryDirectory(prefix="tomo-scmd-", ignore_cleanup_errors=True)
atexit.register(_pch_directory.cleanup)


def _compile_program(program: Any, options: tuple[str, ...] = (), log_stream: Any = None) -> Any:
    if "--pch" in options:
        options = *options, f"--pch-dir={_pch_directory.name}"
    return _original_compile(program, options, log_stream)


compiler._NVRTCProgram.compile = _compile_program

"""Array code on chunks of views, which stay in the CPU's cache and run on all cores."""

import math
from collections.abc import Callable

from tomo_scmd.array_types import Array
from tomo_scmd.runtime.array_dispatch import choose_view_chunk_size, is_gpu_array
from tomo_scmd.runtime.threads import run_parallel_for

_CPU_CHUNK_VALUES = 2**16


def run_on_view_chunks(task: Callable[[slice], None], data: Array) -> None:
    """Call `task` with slices that partition the first axis of `data`.

    They start at even indices, because the FFT filters pair adjacent views, and do not depend on
    the thread count.
    """
    view_size = math.prod(data.shape[1:])
    # On a GPU, the padding of the FFT filters takes several times the chunk's memory.
    chunk_size = choose_view_chunk_size(data, 4 * view_size, _CPU_CHUNK_VALUES // view_size)
    chunk_size = max(chunk_size - chunk_size % 2, 2)

    def run_chunks(start: int, stop: int) -> None:
        for first in range(start * chunk_size, stop * chunk_size, chunk_size):
            task(slice(first, first + chunk_size))

    work = 0 if is_gpu_array(data) else 4 * data.size
    run_parallel_for(run_chunks, -(-len(data) // chunk_size), work=work)

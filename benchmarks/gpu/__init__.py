"""Run the GPU tests and timings: python -m benchmarks.gpu [--output DIRECTORY] [PART...]

Each part runs in a subprocess with its own timeout, so a crash or a hang loses only that part.
The output directory gets results.md, log.txt and profiles.txt, which are appended to as parts run.
"""

import argparse
import contextlib
import importlib.util
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks.gpu import environment
from benchmarks.gpu.environment import get_output_path, record_result

REPOSITORY = Path(__file__).parents[2]
# The timeout of each part in seconds, in the order in which the parts run.
TIMEOUTS = {
    "tests": 180,
    "projectors": 45,
    "quality": 75,
    "raw_counts": 150,
    "first_call": 90,
    "cone": 75,
    "astra_parallel": 45,
    "astra_cone": 90,
    "cpu_16": 60,
    "cpu_4": 45,
    "cpu_1": 75,
    "memcheck": 60,
    "racecheck": 60,
    "mbirtorch_parallel": 90,
    "mbirtorch_cone": 120,
}
SANITIZER_TOOLS = "memcheck", "racecheck"
WORKER_COMMAND = sys.executable, "-m", "benchmarks.gpu.worker"
# Matches the `gpu` marker, and test functions that request a fixture with GPU parameters.
_GPU_TEST_PATTERN = re.compile(r"mark\.gpu\b|def test_\w+\([^)]*\b(\w*engine|\w*device)\b")
_INTERRUPT_TIMEOUT = 5


def run_command(command: Sequence[str], timeout: float, variables: dict[str, str]) -> int | None:
    """Run `command`, logging to log.txt. Return its exit status; None on timeout."""
    with get_output_path("log.txt").open("a") as log:
        process = subprocess.Popen(
            command,
            cwd=REPOSITORY,
            env=os.environ | {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"} | variables,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        return process.wait(timeout)
    except subprocess.TimeoutExpired:
        # On SIGINT, pytest prints its summary, and a worker its profile and traceback.
        os.killpg(process.pid, signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_INTERRUPT_TIMEOUT)
        return None
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def build_pytest_command() -> list[str]:
    """Select only files with GPU cases, since others import packages that a GPU host may lack."""
    paths = sorted((REPOSITORY / "tests").rglob("test_*.py"))
    command = [sys.executable, "-m", "pytest", "-m", "gpu", "-v", "--tb=short", "--durations=10"]
    command += ["--continue-on-collection-errors", "-p", "no:cacheprovider"]
    if importlib.util.find_spec("xdist"):
        command += ["-n", str(min(8, os.cpu_count() or 1))]
    if environment.is_emulated():
        command.append("--emulate-gpu")
    return command + [str(p) for p in paths if _GPU_TEST_PATTERN.search(p.read_text("utf-8"))]


def run_part(name: str, timeout: float) -> bool:
    """Run one part and return whether it did not fail. Missing a target is not a failure."""
    command, variables = [*WORKER_COMMAND, name], {}
    if name == "tests":
        command, variables = build_pytest_command(), {"OPENBLAS_NUM_THREADS": "1"}
    elif name.startswith("cpu_"):
        libraries = "NUMBA", "OPENBLAS", "OMP"
        variables = {f"{library}_NUM_THREADS": name.removeprefix("cpu_") for library in libraries}
    elif name in SANITIZER_TOOLS:
        search_path = os.pathsep.join([*os.get_exec_path(), "/usr/local/cuda/bin"])
        if not (sanitizer := shutil.which("compute-sanitizer", path=search_path)):
            record_result(name, "skipped: compute-sanitizer was not found")
            return True
        command = [sanitizer, "--tool", name, "--error-exitcode", "9", *command]

    log_path = get_output_path("log.txt")
    with log_path.open("a") as log:
        print(f"\n===== {name}: {' '.join(command)}", file=log)
    log_offset, start_time = log_path.stat().st_size, time.monotonic()
    exit_status = run_command(command, timeout, variables)
    outcome = "timed out" if exit_status is None else f"exit status {exit_status}"
    outcome += f" after {time.monotonic() - start_time:.0f} s"
    print(f"{name}: {outcome}", flush=True)
    if exit_status != 0 or name in ("tests", *SANITIZER_TOOLS):
        output = log_path.read_bytes()[log_offset:].decode(errors="replace")
        last_line = output.strip().rpartition("\n")[2].strip("= ")[:200]
        record_result(name, f"{outcome}: {last_line}", "exit status 0", exit_status == 0)
    return exit_status == 0


def parse_arguments(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(TIMEOUTS))
    parser.add_argument(
        "--output", type=Path, default=Path("out/gpu"), metavar="DIRECTORY", help="default: out/gpu"
    )
    parser.add_argument(
        "--timeout", type=float, help="seconds for each part, in place of its default"
    )
    parser.add_argument(
        "--total-timeout", type=float, default=570, help="seconds for all parts; default: 570"
    )
    parser.add_argument(
        "--emulate-gpu", action="store_true", help="check this script at tiny sizes, without a GPU"
    )
    options = parser.parse_intermixed_args(arguments)
    if unknown := [name for name in options.parts if name not in TIMEOUTS]:
        parser.error(f"PART must be one of {', '.join(TIMEOUTS)}; got {', '.join(unknown)}")
    return options


def main(arguments: Sequence[str] = ()) -> int:
    """Run the selected parts, print the table of results, and return 1 if a part failed."""
    options = parse_arguments(arguments)
    deadline = time.monotonic() + options.total_timeout
    options.output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as cache_directory:
        environment.configure(options.output, Path(cache_directory), options.emulate_gpu)
        results_path = get_output_path("results.md")
        with results_path.open("a") as results:
            table_offset = results.tell()
            print("\n| Case | Measured | Target | |\n|---|---|---|---|", file=results)
        names = options.parts or list(TIMEOUTS)
        is_successful = run_part("device", 90)
        if not is_successful:
            # Without a working GPU, run only the parts that were requested by name.
            names = options.parts
        for name in names:
            timeout = min(options.timeout or TIMEOUTS[name], deadline - time.monotonic())
            if timeout <= 0:
                record_result(name, "skipped: --total-timeout has elapsed")
            is_successful &= timeout > 0 and run_part(name, timeout)
    print(results_path.read_bytes()[table_offset:].decode())
    return int(not is_successful)

import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", deadline=None, derandomize=True, max_examples=25, database=None)
settings.load_profile("quick")

DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"


def pytest_addoption(parser):
    parser.addoption("--emulate-gpu", action="store_true", help="Run GPU cases on a CPU emulation.")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a GPU or --emulate-gpu")
    config.addinivalue_line(
        "filterwarnings", "ignore:Decorator inline_function may not:RuntimeWarning"
    )
    if config.option.emulate_gpu:
        from tests.support import emulated_gpu

        emulated_gpu.install()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        from tomo_scmd.backends import gpu

        # Skip only if there is no GPU: one that malfunctions must fail the tests.
        if (failure := gpu.find_failure()) and not failure.is_malfunction:
            pytest.skip(failure.cause)


@pytest.fixture
def enable_auto_gpu(monkeypatch):
    """Return a function that makes device="auto" select a GPU regardless of the job size."""

    def enable():
        monkeypatch.setattr("tomo_scmd.backends.selection.AUTO_MAY_TAKE_GPU", True)
        monkeypatch.setattr("tomo_scmd.backends.selection.MIN_GPU_UPDATES", 0)

    return enable


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    """Return a function that runs the CLI and returns its exit status and output.

    It takes a command line or a list of arguments. The working directory contains only scan.h5.
    """
    from tests.support.ground_truth import write_exchange_file
    from tomo_scmd.cli.main import main

    monkeypatch.chdir(tmp_path)
    write_exchange_file("scan.h5")

    def run_command(command):
        arguments = command.split() if isinstance(command, str) else command
        monkeypatch.setattr(sys, "argv", ["tomo-scmd", *arguments])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, "".join(capsys.readouterr())

    return run_command


@pytest.fixture
def require_real_gpu(request):
    if request.config.option.emulate_gpu:
        pytest.skip("needs a real GPU, not the emulation")


def _create_device_params(*names):
    return [pytest.param(name, marks=[pytest.mark.gpu] * ("cuda" in name)) for name in names]


def _get_backend_settings(request):
    backend, device = request.param.split("-")
    if backend == "astra":
        pytest.importorskip("astra")
        if device == "cuda":
            request.getfixturevalue("require_real_gpu")
    return {"backend": backend, "device": device}


@pytest.fixture(
    params=_create_device_params(
        "native-cpu", "sparse-cpu", "astra-cpu", "native-cuda", "astra-cuda"
    )
)
def backend_settings(request):
    """The settings for each back end on each device."""
    return _get_backend_settings(request)


@pytest.fixture(params=_create_device_params("native-cpu", "native-cuda", "astra-cuda"))
def cone_backend_settings(request):
    return _get_backend_settings(request)


@pytest.fixture(scope="session", params=_create_device_params("cpu", "cuda"))
def device(request):
    return request.param


@pytest.fixture(scope="session")
def real_data():
    if not DATA_DIRECTORY.is_dir():
        pytest.skip(f"the real scans are not in {DATA_DIRECTORY}")
    return DATA_DIRECTORY


@pytest.fixture(scope="session")
def tooth_file(real_data):
    return real_data / "aps_tooth" / "tooth.h5"

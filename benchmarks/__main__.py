"""Run groups of benchmarks, by default all: python -m benchmarks [NAME...]"""

import importlib
import sys

GROUP_NAMES = (
    "sweep",
    "projector",
    "quality",
    "footprint",
    "paper",
    "web",
    "against_svmbir",
    "default_time",
    "strength",
    "regularizers",
    "refinement",
    "svmbir_quality",
    "dose",
    "limited_angle",
    "stopping",
    "assessment",
    "preparation",
    "geometry_checks",
    "signal_checks",
    "hardening",
    "motion",
    "rings",
    "screening",
    "slabs",
    "cone",
    "trajectories",
    "region",
    "cone_peers",
    "release",
    "large",
    "gpu",
)

if __name__ == "__main__":
    print("| Case | Measured | Target | |\n|---|---|---|---|")
    for name in sys.argv[1:] or GROUP_NAMES:
        importlib.import_module(f"benchmarks.{name}").main()

"""Train the refinement network, and replace the package's weights. It takes 20 CPU minutes."""

from pathlib import Path

import numpy as np

from tomo_scmd.reconstruction.refinement import inference
from training.examples import EXAMPLE_COUNT, create_example
from training.fit import TrainingSlice, extract_slices, fit_weights

STEP_COUNT = 14_000


def main() -> None:
    slices: list[TrainingSlice] = []
    frequencies = []
    for example in map(create_example, range(EXAMPLE_COUNT)):
        slice_count, size, _ = example["volume"].shape
        slices += extract_slices(example)
        # The slices of a stack are similar, so each is drawn less often than a single slice.
        frequencies += [
            size / slice_count**0.6 * (1 + (example["kind"] == "uniform"))
        ] * slice_count
    weights = fit_weights(slices, np.array(frequencies) / sum(frequencies), STEP_COUNT)
    path = Path(inference.__file__).with_name(inference.WEIGHTS_FILENAME)
    np.savez(path, **{name: array.astype(np.float16) for name, array in weights.items()})


if __name__ == "__main__":
    main()

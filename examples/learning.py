"""Run the paper's SGD and SPGD experiments, which compare output rules on a linear classifier.

    python examples/learning.py [LIBSVM_FILE]

Requires scikit-learn. Without a file, the script uses scikit-learn's breast cancer data set.
"""

import argparse

import numpy as np
from sklearn.datasets import load_breast_cancer, load_svmlight_file
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import normalize, scale

import tomo_scmd as tomo

OUTPUT_RULES = ("selected", "last", "uniform", "weighted", "suffix", "random", "epoch")
EXPERIMENTS = {
    "SGD: hinge loss with l2": {"loss": "hinge", "regularizer": "l2", "schedule": "strong"},
    "SPGD: logistic loss with l1": {"loss": "logistic", "regularizer": "l1"},
    "SPGD: squared loss with l1": {"loss": "squared", "regularizer": "l1"},
}


def load_dataset(path: str | None) -> tuple:
    """Return unit-norm feature rows, and labels: -1 for the lower half of the classes, else 1."""
    if path:
        features, classes = load_svmlight_file(path)
    else:
        features, classes = load_breast_cancer(return_X_y=True)
        features = scale(features)
    unique_classes = np.unique(classes)
    if len(unique_classes) < 2:
        raise ValueError(f"at least 2 classes are required; got {len(unique_classes)}")
    return normalize(features), np.where(classes < unique_classes[len(unique_classes) // 2], -1, 1)


def run_experiment(features, labels, settings: dict, passes: int, seed: int) -> list[tuple]:
    """Return (training objective, test accuracy, fraction of nonzero weights) for each rule."""
    train_features, test_features, train_labels, test_labels = train_test_split(
        features, labels, random_state=seed
    )
    steps = passes * len(train_labels)
    solution = tomo.solve(
        train_features, train_labels, steps=steps, outputs=OUTPUT_RULES, seed=seed, **settings
    )
    return [
        (
            solution.objectives[rule],
            np.mean(test_features @ w * test_labels > 0),
            np.mean(abs(w) > 1e-8),
        )
        for rule, w in solution.outputs.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?", help="a data set in LIBSVM format")
    parser.add_argument("--strength", type=float, default=0.005)
    parser.add_argument("--passes", type=int, default=20)
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()
    try:
        features, labels = load_dataset(options.file)
    except (OSError, ValueError) as error:
        parser.exit(1, f"Cannot use {options.file} as a LIBSVM file: {error}\n")
    for title, settings in EXPERIMENTS.items():
        settings = {**settings, "strength": options.strength}
        metrics = [
            run_experiment(features, labels, settings, options.passes, seed)
            for seed in range(options.seeds)
        ]
        print(f"\n{title}\nrule      objective  accuracy  nonzero")
        for rule, (objective, accuracy, nonzero_fraction) in zip(
            OUTPUT_RULES, np.mean(metrics, axis=0), strict=True
        ):
            print(f"{rule:<9} {objective:9.4f} {accuracy:9.1%} {nonzero_fraction:8.0%}")


if __name__ == "__main__":
    main()

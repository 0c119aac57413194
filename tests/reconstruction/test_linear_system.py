"""Tests of `solve`: optima, input formats, validation and the learning example."""

import runpy
import sys

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file, load_breast_cancer
from sklearn.linear_model import Lasso, LogisticRegression
from sklearn.svm import LinearSVC

import tomo_scmd as tomo
from tests.support.ground_truth import compute_relative_error
from tests.support.linear_systems import create_linear_system


@pytest.fixture(scope="module")
def cancer_dataset():
    features, labels = load_breast_cancer(return_X_y=True)
    return (features - features.mean(axis=0)) / features.std(axis=0) / 5, 2 * labels - 1


@pytest.mark.parametrize(
    ("loss", "regularizer", "reference_model"),
    [
        (
            "hinge",
            "l2",
            LinearSVC(C=1 / 5.69, loss="hinge", fit_intercept=False, tol=1e-6, max_iter=10**5),
        ),
        ("logistic", "l2", LogisticRegression(C=1 / 5.69, fit_intercept=False, tol=1e-8)),
        ("squared", "l1", Lasso(alpha=0.01, fit_intercept=False, tol=1e-8, max_iter=10**5)),
    ],
)
def test_objective_matches_scikit_learn_optimum(cancer_dataset, loss, regularizer, reference_model):
    schedule = "strong" if regularizer == "l2" else "sqrt"
    options = {"loss": loss, "regularizer": regularizer, "strength": 0.01, "schedule": schedule}
    solution = tomo.solve(*cancer_dataset, steps=1_000_000, outputs="suffix", **options)
    features, labels = cancer_dataset
    reference_w = reference_model.fit(features, labels).coef_.ravel()
    margins = labels * (features @ reference_w)
    losses = {
        "hinge": np.maximum(1 - margins, 0),
        "logistic": np.logaddexp(0, -margins),
        "squared": (1 - margins) ** 2 / 2,
    }
    min_objective = losses[loss].mean() + 0.01 * (
        reference_w @ reference_w / 2 if regularizer == "l2" else abs(reference_w).sum()
    )
    assert solution.objectives["suffix"] == pytest.approx(min_objective, rel=0.003)


@pytest.mark.parametrize("mirror", ["euclidean", "entropy", "sparse", "pnorm"])
@pytest.mark.parametrize("batch", [1, 8])
@pytest.mark.parametrize("scale", [1, 300])
def test_automatic_step_size_solves_consistent_system(mirror, batch, scale):
    matrix, targets = create_linear_system(row_count=60, noise=0)
    w = tomo.solve(scale * matrix, scale * targets, steps=8000, mirror=mirror, batch=batch).outputs[
        "selected"
    ]
    assert compute_relative_error(matrix @ w, targets) < 0.04


def test_matrix_formats_give_equal_results_and_are_not_modified():
    matrix, targets = create_linear_system()
    matrix = np.round(8 * matrix)
    matrix[3] = 0
    csr_matrix = sparse.csr_array(matrix)
    with_duplicates = sparse.csr_array(
        (np.repeat(csr_matrix.data / 2, 2), np.repeat(csr_matrix.indices, 2), 2 * csr_matrix.indptr)
    )
    expected = tomo.solve(matrix, targets, steps=500).outputs["selected"]
    for variant in (
        matrix.astype(int),
        matrix.tolist(),
        sparse.coo_matrix(matrix),
        csr_matrix.astype(np.float32),
        with_duplicates,
    ):
        np.testing.assert_allclose(
            tomo.solve(variant, targets, steps=500).outputs["selected"], expected, atol=1e-6
        )
    assert with_duplicates.nnz == 2 * csr_matrix.nnz


def test_total_variation_denoises_non_square_image():
    image = np.zeros((4, 6))
    image[:, 3:] = 1
    targets = image.ravel() + 0.1 * np.random.default_rng(0).standard_normal(24)
    options = {"steps": 4000, "strength": 0.004, "outputs": "suffix"}
    solution = tomo.solve(
        np.eye(24), targets, regularizer=tomo.TotalVariation(shape=(4, 6)), **options
    )
    assert compute_relative_error(
        solution.outputs["suffix"], image.ravel()
    ) < 0.7 * compute_relative_error(targets, image.ravel())
    with pytest.raises(tomo.TomoError, match="shape="):
        tomo.solve(np.eye(24), targets, regularizer="tv", **options)


@pytest.mark.parametrize("mirror", ["euclidean", "entropy", "sparse", "pnorm"])
@pytest.mark.parametrize("schedule", ["sqrt", "constant"])
@pytest.mark.parametrize("steps", [20, 5000])
def test_unstable_step_size_raises_divergence_error(mirror, schedule, steps):
    with pytest.raises(tomo.DivergenceError, match="step_size"):
        tomo.solve(
            *create_linear_system(),
            steps=steps,
            mirror=mirror,
            schedule=schedule,
            step_size=1e4,
            outputs="last",
        )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"targets": np.ones(4)}, "4 targets for 30 rows"),
        ({"targets": np.full(30, np.nan)}, "NaN"),
        ({"matrix": np.zeros((30, 2))}, "not all zero"),
        ({"matrix": np.ones(30)}, "2D"),
        ({"loss": "hinge"}, r"-1 and \+1"),
        ({"outputs": ["best"]}, "selected, last, uniform"),
        ({"mirror": "round"}, "euclidean, entropy"),
        ({"steps": 0}, "integer from 1"),
        ({"strength": 1}, "no regularizer"),
        ({"schedule": "strong"}, "strongly convex"),
        ({"regularizer": tomo.Entropy(np.ones(5))}, "1 or 9 values"),
    ],
)
def test_invalid_input_raises_error(overrides, message):
    matrix, targets = create_linear_system()
    with pytest.raises(tomo.TomoError, match=message):
        tomo.solve(**{"matrix": matrix, "targets": targets, "steps": 10, **overrides})


@pytest.mark.parametrize("from_file", [False, True])
def test_learning_example_reaches_expected_accuracy(
    cancer_dataset, from_file, tmp_path, monkeypatch, capsys, pytestconfig
):
    dump_svmlight_file(cancer_dataset[0], (cancer_dataset[1] + 3) // 2, str(tmp_path / "data.svm"))
    arguments = [str(tmp_path / "data.svm")] * from_file
    monkeypatch.setattr(sys, "argv", ["learning.py", *arguments, "--seeds", "2"])
    runpy.run_path(str(pytestconfig.rootpath / "examples/learning.py"), run_name="__main__")
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    accuracies = [float(line[-2].rstrip("%")) for line in lines if line[:1] == ["selected"]]
    assert len(accuracies) == 3
    assert min(accuracies) > 85

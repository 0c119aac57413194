"""Tests of `solve` against a literal implementation of Algorithm 1 and the paper's theorems."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import expit, wrightomega, xlogy

import tomo_scmd as tomo
from tests.support.linear_systems import create_linear_system
from tomo_scmd.objective.mirrors import Point
from tomo_scmd.objective.regularizers import create_composite_step

EPSILON = 1e-8
# For each mirror map: Ψ, ∇Ψ, and the inverse of ∇Ψ.
MIRROR_MAPS = {
    "euclidean": (lambda w: w @ w / 2, lambda w: w, lambda v: v),
    "entropy": (lambda w: np.sum(xlogy(w, w) - w), np.log, np.exp),
    "sparse": (
        lambda w: np.sum(
            np.where(abs(w) <= EPSILON, w * w / (2 * EPSILON), abs(w) - EPSILON / 2) + w * w / 2
        ),
        lambda w: w + np.clip(w / EPSILON, -1, 1),
        lambda v: np.where(abs(v) <= 1 + EPSILON, v * EPSILON / (1 + EPSILON), v - np.sign(v)),
    ),
    "pnorm": (
        lambda w: np.linalg.norm(w, 1.5) ** 2 / 2,
        lambda w: np.sign(w) * np.sqrt(abs(w) * np.linalg.norm(w, 1.5)),
        lambda v: v * abs(v) / (np.linalg.norm(v, 3) or 1),
    ),
}
RESOLVENTS = {
    ("euclidean", "l1"): lambda v, c: np.sign(v) * np.maximum(abs(v) - c, 0),
    ("euclidean", "l2"): lambda v, c: v / (1 + c),
    ("entropy", "entropy"): lambda v, c: v / (1 + c),
    ("entropy", "l2"): lambda v, c: v - wrightomega(v + np.log(c)),
}
LOSS_DERIVATIVES = {
    "squared": lambda p, y: p - y,
    "hinge": lambda p, y: -y * (y * p < 1),
    "logistic": lambda p, y: -y * expit(-y * p),
}


def run_reference_scmd(
    matrix, targets, start, steps, eta, mirror, regularizer=None, strength=0, loss="squared"
):
    """Return the iterates w[1] … w[steps + 1] and their duals, indexed from 1, for seed 0."""
    _, to_dual, to_primal = MIRROR_MAPS[mirror]
    uniform_samples = np.random.default_rng(0).spawn(2)[0].random(steps)
    primals, duals = [None, start], [None, to_dual(start)]
    for t, row in enumerate((uniform_samples * len(targets)).astype(int), 1):
        v = (
            duals[t]
            - eta(t) * LOSS_DERIVATIVES[loss](matrix[row] @ primals[t], targets[row]) * matrix[row]
        )
        duals.append(RESOLVENTS[mirror, regularizer](v, eta(t) * strength) if regularizer else v)
        primals.append(to_primal(duals[-1]))
    return primals, duals


def find_qualifying_steps(primals, duals, mirror, horizon, weight=lambda t: 1):
    potential = MIRROR_MAPS[mirror][0]
    anchor = np.average(
        primals[1 : horizon + 1], axis=0, weights=[weight(t) for t in range(1, horizon + 1)]
    )

    def compute_distance(t):
        return potential(anchor) - potential(primals[t]) - duals[t] @ (anchor - primals[t])

    step_numbers = range(horizon, min(2 * horizon, len(primals) - 1))
    return [
        t
        for t in step_numbers
        if compute_distance(t) - compute_distance(t + 1) <= compute_distance(horizon) / horizon
    ]


def get_initial_point(matrix, targets, mirror):
    return tomo.solve(matrix, targets, steps=1, mirror=mirror).outputs["selected"]


@pytest.mark.parametrize(
    ("mirror", "regularizer", "loss"),
    [
        *((mirror, None, "squared") for mirror in MIRROR_MAPS),
        *((*pair, "squared") for pair in RESOLVENTS),
        ("euclidean", "l2", "hinge"),
        ("euclidean", "l1", "logistic"),
    ],
)
def test_iterates_and_outputs_match_reference_implementation(mirror, regularizer, loss):
    matrix, targets = create_linear_system()
    targets = targets if loss == "squared" else np.sign(targets - np.median(targets))
    components = {
        "mirror": mirror,
        "regularizer": regularizer,
        "strength": 0.05 * bool(regularizer),
        "loss": loss,
    }
    steps, horizon, eta = 301, 151, lambda t: 0.2 / np.sqrt(t + 3)
    primals, duals = run_reference_scmd(
        matrix, targets, get_initial_point(matrix, targets, mirror), steps, eta, **components
    )
    options = {"steps": steps, "schedule": eta, **components}
    history = tomo.solve(matrix, targets, outputs="last", every=1, **options).history
    np.testing.assert_allclose(
        [snapshot.outputs["last"] for snapshot in history], primals[2:], atol=1e-6
    )

    rule_names = ("selected", "last", "uniform", "weighted", "suffix", "random")
    solution = tomo.solve(sparse.csc_array(matrix), targets, outputs=rule_names, **options)
    assert solution.selected_step == find_qualifying_steps(primals, duals, mirror, horizon)[-1]
    expected = {
        "selected": primals[solution.selected_step],
        "last": primals[-1],
        "uniform": np.mean(primals[1:], axis=0),
        "weighted": np.average(primals[1:], axis=0, weights=np.arange(1, steps + 2) + 1),
        "suffix": np.mean(primals[horizon + 1 :], axis=0),
        "random": min(
            primals[horizon + 1 :], key=lambda w: np.abs(w - solution.outputs["random"]).max()
        ),
    }
    for name in rule_names:
        np.testing.assert_allclose(solution.outputs[name], expected[name], atol=1e-6, err_msg=name)


@given(
    st.integers(0, 999),
    st.integers(1, 200),
    st.sampled_from(list(MIRROR_MAPS)),
    st.floats(0.01, 0.15),
)
def test_lemma_a2_some_iterate_always_qualifies(seed, steps, mirror, step_size):
    matrix, targets = create_linear_system(seed, noise=1)
    primals, duals = run_reference_scmd(
        matrix,
        targets,
        get_initial_point(matrix, targets, mirror),
        steps,
        lambda t: step_size,
        mirror,
    )
    solution = tomo.solve(
        matrix, targets, steps=steps, mirror=mirror, schedule="constant", step_size=step_size
    )
    horizon = (steps + 1) // 2
    assert horizon <= solution.selected_step < 2 * horizon
    np.testing.assert_allclose(
        solution.outputs["selected"], primals[solution.selected_step], atol=1e-7
    )
    if mirror != "sparse":  # Its distances tie to within round-off while w is still zero.
        assert solution.selected_step == find_qualifying_steps(primals, duals, mirror, horizon)[-1]


def test_selection_searches_earlier_steps_if_no_tail_step_qualifies():
    """Step 200 moves away from the anchor, and every later step moves toward it."""
    matrix, targets = np.array([[1.0]]), np.array([1.0])

    def eta(t):
        return np.select([t == 1, t == 2, t == 200], [2.0, 1.0, 1e6], 0.001 * (t > 200) + 1e-9)

    primals, duals = run_reference_scmd(
        matrix, targets, np.zeros(1), 399, lambda t: eta(t) / (1 + (t == 2) * 1e-6), "euclidean"
    )
    solution = tomo.solve(
        matrix, targets, steps=399, schedule=lambda t: eta(t) / (1 + (t == 2) * 1e-6)
    )
    assert (
        solution.selected_step == find_qualifying_steps(primals, duals, "euclidean", 200)[-1] == 200
    )
    np.testing.assert_allclose(solution.outputs["selected"], primals[200], atol=1e-12)


def test_strong_schedule_uses_weighted_anchor():
    matrix, targets = create_linear_system(noise=1)
    safe_step = 1 / (matrix**2).sum(axis=1).max()

    def eta(t):
        return min(2 / ((0.3 + 0.1) * t + 2 * 0.1), safe_step)

    for steps in range(21, 120, 6):
        primals, duals = run_reference_scmd(
            matrix, targets, np.zeros(9), steps, eta, "euclidean", "l2", 0.3
        )
        solution = tomo.solve(
            matrix,
            targets,
            steps=steps,
            regularizer="l2",
            strength=0.3,
            schedule="strong",
            loss_convexity=0.1,
        )
        expected_step = find_qualifying_steps(
            primals, duals, "euclidean", (steps + 1) // 2, lambda t: (t + 1) * (t + 2) * eta(t)
        )[-1]
        np.testing.assert_allclose(solution.outputs["selected"], primals[expected_step], atol=1e-9)


@pytest.mark.parametrize("mirror", ["euclidean", "pnorm"])
def test_anytime_selection_returns_last_qualifying_iterate(mirror):
    matrix, targets = create_linear_system(noise=1)
    primals, duals = run_reference_scmd(matrix, targets, np.zeros(9), 100, lambda t: 0.1, mirror)
    qualifying_steps = [
        t for power in range(7) for t in find_qualifying_steps(primals, duals, mirror, 2**power)
    ]
    options = {
        "mirror": mirror,
        "schedule": "constant",
        "step_size": 0.1,
        "anytime": True,
        "every": 1,
    }
    for snapshot in tomo.solve(matrix, targets, steps=100, **options).history:
        assert snapshot.selected_step == max(t for t in qualifying_steps if t <= snapshot.steps)
        np.testing.assert_allclose(
            snapshot.outputs["selected"], primals[snapshot.selected_step], atol=1e-9
        )


def test_epoch_rule_restarts_from_mean_with_half_the_step_size():
    matrix, targets = create_linear_system()
    rows = iter((np.random.default_rng(0).spawn(2)[0].random(150) * 30).astype(int))
    w, iterates = np.zeros(9), [np.zeros(9)]
    for epoch in range(4):
        for _ in range(10 * 2**epoch):
            row = next(rows)
            w = w - 0.2 / 2**epoch * (matrix[row] @ w - targets[row]) * matrix[row]
            iterates.append(w)
        w, iterates = np.mean(iterates, axis=0), []
    options = {"steps": 150, "schedule": "constant", "step_size": 0.2}
    outputs = tomo.solve(matrix, targets, outputs=("epoch", "last"), **options).outputs
    np.testing.assert_allclose(outputs["epoch"], w, atol=1e-9)
    np.testing.assert_array_equal(
        outputs["last"], tomo.solve(matrix, targets, outputs="last", **options).outputs["last"]
    )


@given(st.integers(0, 999), st.floats(0.001, 2), st.sampled_from(["euclidean", "sparse"]))
def test_lemma_a1_bounds_the_expected_progress_of_a_step(seed, eta, name):
    """The expectation is a sum over the rows. With r = λ‖w‖²/2: A = 2 max(‖a‖², λ) and B = 0."""
    matrix, targets = create_linear_system(seed, row_count=7, unknown_count=4)
    strength, (potential, to_dual, _) = 0.3, MIRROR_MAPS[name]
    current_w, reference_w = np.random.default_rng(seed).normal(0, 2, (2, 4))
    mirror = {"euclidean": tomo.EuclideanMirror, "sparse": tomo.SparseMirror}[name]()
    step = create_composite_step(mirror, tomo.L2(), strength, False)
    point = Point(current_w, to_dual(current_w))

    def compute_objective(w):
        return np.mean((matrix @ w - targets) ** 2) / 2 + strength * w @ w / 2

    def compute_distance(target):
        return potential(reference_w) - potential(target.w) - target.dual @ (reference_w - target.w)

    mean_next_distance = np.mean(
        [
            compute_distance(step(point, (a @ current_w - y) * a, eta))
            for a, y in zip(matrix, targets, strict=True)
        ]
    )
    gradient_bound = 2 * max((matrix**2).sum(axis=1).max(), strength)
    sigma_f = np.linalg.eigvalsh(matrix.T @ matrix / 7)[0] * (name == "euclidean")
    sigma_r = strength * tomo.L2().convexity(mirror)
    max_increase = eta * (
        compute_objective(reference_w) - compute_objective(current_w)
    ) + eta**2 * gradient_bound * compute_objective(current_w)
    assert (
        mean_next_distance - compute_distance(point)
        <= max_increase
        - eta * (sigma_f * compute_distance(point) + sigma_r * mean_next_distance)
        + 1e-9
    )


def compute_mean_suboptimality(steps, strength=0.0, **options):
    matrix, targets = create_linear_system(row_count=200, noise=1)
    minimizer = np.linalg.solve(
        matrix.T @ matrix / 200 + strength * np.eye(9), matrix.T @ targets / 200
    )
    min_objective = (
        np.mean((matrix @ minimizer - targets) ** 2) / 2 + strength * minimizer @ minimizer / 2
    )
    solutions = (
        tomo.solve(matrix, targets, steps=steps, strength=strength, seed=seed, **options)
        for seed in range(30)
    )
    return np.mean([solution.objectives["selected"] for solution in solutions]) - min_objective


@pytest.mark.parametrize(
    ("options", "exponent"),
    [
        ({"schedule": "sqrt"}, -0.5),
        ({"schedule": "horizon"}, -0.5),
        ({"schedule": "strong", "regularizer": "l2", "strength": 0.1}, -1),
    ],
)
def test_convergence_rate_matches_theory(options, exponent):
    steps = [1_000, 10_000, 100_000]
    suboptimality = [compute_mean_suboptimality(count, **options) for count in steps]
    assert np.polyfit(np.log(steps), np.log(suboptimality), 1)[0] < exponent + 0.1


def test_constant_schedule_has_noise_floor_proportional_to_step_size():
    short_run_gap, long_run_gap, small_step_gap = (
        compute_mean_suboptimality(steps, schedule="constant", step_size=step_size)
        for steps, step_size in ((5_000, 0.04), (100_000, 0.04), (100_000, 0.004))
    )
    assert 0.5 < long_run_gap / short_run_gap < 2
    assert 5 < long_run_gap / small_step_gap < 20

import pytest
from scipy.stats import beta, binomtest

from otel_stall.analysis.binomial import trials_needed, upper_bound


@pytest.mark.parametrize("confidence", [0.5, 0.9, 0.95, 0.999])
@pytest.mark.parametrize("trials", [1, 2, 10, 299, 2247, 100_000, 5_000_000])
def test_the_bound_is_scipys_exact_one(trials, confidence):
    for events in {0, 1, min(12, trials), trials // 100, trials // 2, trials - 1, trials}:
        exact = binomtest(events, trials, alternative="less").proportion_ci(confidence, method="exact").high
        assert upper_bound(events, trials, confidence) == pytest.approx(exact, rel=1e-6, abs=2e-12)


def test_no_trials_prove_nothing():
    assert upper_bound(0, 0, 0.95) == 1


@pytest.mark.parametrize("events", [0, 1, 7, 500])
@pytest.mark.parametrize(("budget", "confidence"), [(0.01, 0.95), (0.001, 0.99), (0.3, 0.6)])
def test_the_trials_needed_are_the_fewest(events, budget, confidence):
    trials = trials_needed(events, budget, confidence)
    assert beta.ppf(confidence, events + 1, trials - events) <= budget
    assert beta.ppf(confidence, events + 1, trials - 1 - events) > budget

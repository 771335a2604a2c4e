"""Generated events are no more precise than their training sample, wherever they go."""

import awkward as ak
import numpy as np
import pytest
from helpers import any_final_state

import lhcml
from lhcml.classifiers.metrics import Scored
from lhcml.events.oversampling import oversampling

TRAINED_ON = 400


@pytest.fixture(scope="module")
def small(three_jets):
    return lhcml.JetGPT().fit(three_jets[:TRAINED_ON], steps=2, progress=False)


@pytest.fixture(scope="module")
def generated(small):
    return small.sample(10 * TRAINED_ON, seed=0)


def relative_error(events):
    row = lhcml.cutflow(lhcml.select_zjets(events)).iloc[0]
    return row.error / row.weight


def expected_error(size, of=10 * TRAINED_ON):
    """That of the training events which so many generated ones stand for, and their own."""
    return np.sqrt(of / size / TRAINED_ON + 1 / size)


def test_a_band_is_the_same_whether_or_not_one_masks_first(generated, three_jets):
    def last_bin(events):
        comparison = lhcml.compare(three_jets[-500:], events, only="pt_j1")
        histogram = comparison.histogram("pt_j1", 1, (100, 1e4))["Generated"]
        return np.sqrt(histogram.variances()[0]) / histogram.values()[0]

    hard = generated[generated.jets.pt[:, 0] > 100]
    assert last_bin(hard) == last_bin(generated) == pytest.approx(expected_error(len(hard)))
    replicas = ak.with_field(hard, np.arange(len(hard)) % 8, "replica")
    assert last_bin(replicas) == pytest.approx(last_bin(hard), rel=0.25)


def test_the_cut_flow_has_it_after_any_step(generated, small, tmp_path):
    lhcml.write(generated[::2], tmp_path / "half.root")
    by_hand = ak.with_field(generated, 1e3 * generated.weight, "weight")
    for events in (generated, by_hand, lhcml.normalise(generated, like=small)):
        assert relative_error(events) == pytest.approx(expected_error(4000))
    assert relative_error(lhcml.read(tmp_path / "half.root")) == pytest.approx(expected_error(2000))
    assert relative_error(lhcml.split(generated, 0.25)[1]) == pytest.approx(
        expected_error(1000, 1000)
    )


def test_more_runs_do_not_average_it_away(generated, small):
    runs, expected = [generated, small.sample(12_000, seed=1)], expected_error(16_000, 16_000)
    assert relative_error(ak.concatenate(runs)) == pytest.approx(expected)
    first = lhcml.cutflow(lhcml.concatenate(map(lhcml.select_zjets, runs))).iloc[0]
    assert first.error / first.weight == pytest.approx(expected, rel=0.3)


def test_a_range_has_the_error_of_the_training_events_in_it(generated, small):
    share = ak.mean(generated.jets.pt[:, 0] > 80)
    ranged = small.sample(2000, given={"pt_j1": (80, None)}, seed=0)
    assert relative_error(ranged) == pytest.approx(expected_error(2000, 2000 / share), rel=0.05)


def test_a_generator_of_generated_events_inherits_it(generated):
    second = lhcml.JetGPT().fit(generated, steps=1, progress=False).sample(2000, seed=0)
    assert relative_error(second) == pytest.approx(np.hypot(expected_error(4000), 2000**-0.5))


def test_true_events_in_a_join_keep_their_own_error(generated, three_jets):
    ratio = oversampling(lhcml.concatenate([generated, three_jets[:50]]))
    np.testing.assert_allclose(ratio, np.repeat([10, 0], [4000, 50]))


def test_a_classifiers_errors_have_it(random):
    label = np.arange(8000) % 2
    score = random.normal(label)
    plain, wide = (Scored.of(score, label, None, x).metrics()["AUC error"] for x in (0, 15))
    assert wide / plain == pytest.approx(4, rel=0.3)


def test_one_huge_weight_is_refused(resonances):
    events = ak.with_field(any_final_state(500), np.append(np.ones(499), 1e6), "weight")
    with pytest.raises(ValueError, match=r"1\.0 effective events of 500.*1e\+06"):
        lhcml.JetGPT().fit(events, steps=1)
    with pytest.raises(ValueError, match=r"1\.0 effective events"):
        lhcml.classifier("logistic").fit(resonances[:500], sample_weight=events.weight)

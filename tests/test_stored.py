"""A small file of each released format opens, and means what it did."""

from pathlib import Path

import awkward as ak
import numpy as np
import pytest
from helpers import yield_of

import lhcml
from lhcml.events.oversampling import oversampling

STORED = Path(__file__).parent / "stored"


def test_format_1_model():
    model = lhcml.load(STORED / "model_v1.safetensors", device="cpu")
    events = lhcml.read(STORED / "events_v1.parquet")
    np.testing.assert_allclose(model.log_prob(events), events.log_prob, atol=0.02)


@pytest.mark.parametrize(
    "path", sorted(STORED.glob("v2_*.safetensors")), ids=lambda path: path.stem
)
def test_format_2_model(path):
    """The events hold each model's scores from when it was stored."""
    model, events = lhcml.load(path, device="cpu"), lhcml.read(STORED / "v2_scores.parquet")
    if hasattr(model, "predict_proba"):
        scores = lhcml.with_scores(events, model, mass=750).score
    else:
        scores = model.encode(events)[:, 0] if hasattr(model, "encode") else model.log_prob(events)
        assert len(model.sample(10, seed=0)) == 10
    assert np.all(np.isfinite(scores))
    np.testing.assert_allclose(scores, events[path.stem], atol=0.03)


def test_format_1_study():
    study = lhcml.studies.load(STORED / "study_v1.json.gz")
    assert study.table.loc[("thesis", "fix4"), "seeds"] == 1
    assert study.histograms("m_ll", ["fix4"])["fix4"].sum(flow=True).value == 15_000


def test_format_3_model():
    model = lhcml.load(STORED / "model_v3.safetensors", device="cpu")
    expected = ak.sum(lhcml.datasets.zjets(0)[:500].weight)  # it saw one side of their split
    assert yield_of(model.sample(10), luminosity=1) == pytest.approx(expected)


def test_format_4_model():
    """It has every type of field, and an overlapping collection."""
    model = lhcml.load(STORED / "model_v4.safetensors", device="cpu")
    events = lhcml.read(STORED / "v4_scores.parquet")
    np.testing.assert_allclose(model.log_prob(events), events.log_prob, atol=0.03)


@pytest.mark.usefixtures("rough_estimates")
@pytest.mark.parametrize("name", ["model_v1", "v2_bayesian", "v2_twofold", "v2_beta"])
def test_an_older_model_trains_on_and_is_saved_anew(name, tmp_path):
    model = lhcml.load(STORED / f"{name}.safetensors", device="cpu")
    events = model.sample(200, seed=0)
    model.fit(model.trainable(events), steps=1, progress=False).save(tmp_path / "new.safetensors")
    again = lhcml.load(tmp_path / "new.safetensors", device="cpu")
    assert ak.array_equal(again.sample(20, seed=1), model.sample(20, seed=1))


def test_an_older_model_asks_for_its_efficiency():
    model = lhcml.load(STORED / "model_v1.safetensors", device="cpu")
    generated = model.sample(20, seed=0)
    assert yield_of(generated[:10], like=model) == pytest.approx(model.total_weight / 2)
    with pytest.raises(ValueError, match="sum_of_weights="):
        yield_of(generated)
    told = {"cross_section": 8, "luminosity": 1, "sum_of_weights": 4 * model.total_weight}
    assert yield_of(generated, **told) == pytest.approx(2)


@pytest.mark.parametrize("name", ["v1_*.parquet", "v2.root", "v2.parquet", "v2.npy"])
def test_selected_events_keep_their_sums(name):
    expected = lhcml.select_zjets(ak.Array(lhcml.datasets.zjets(1)[:30].layout))
    events = lhcml.read(STORED / f"selected_{name}")
    assert yield_of(events) == pytest.approx(1000 * len(events) / 30)
    np.testing.assert_allclose(lhcml.cutflow(events), lhcml.cutflow(expected))


def test_generated_events_of_format_1_keep_their_training_size():
    events = lhcml.read(STORED / "generated_v1.parquet")
    jets = np.asarray(ak.num(events.jets))
    expected = np.bincount(jets)[jets] / 1500  # its model saw so many of each multiplicity
    np.testing.assert_allclose(oversampling(events[:5]), expected[:5])
    assert events.attrs["provenance"]["seed"] == 0

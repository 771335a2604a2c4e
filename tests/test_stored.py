"""A small file of each released format opens, and means what it did."""

from pathlib import Path

import numpy as np
import pytest

import lhcml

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

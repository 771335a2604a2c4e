"""The contract that every generator keeps."""

from functools import partial

import awkward as ak
import numpy as np
import pytest
from helpers import any_final_state, assert_same, changed
from scipy import stats

import lhcml

pytestmark = pytest.mark.usefixtures("rough_estimates")

TRANSFORMERS = {
    "default": lhcml.JetGPT,
    "large": partial(lhcml.JetGPT, "large"),
    "thesis": partial(lhcml.JetGPT, "thesis"),
    "ordered": partial(lhcml.JetGPT, order="fix1"),
    "permutrained": partial(lhcml.JetGPT, order=lhcml.Permutrain("batch", 6, "fix4")),
    "bayesian": partial(lhcml.JetGPT, bayesian=True),
    "two-fold": lhcml.TwoFoldGPT,
}
VAES = {"beta": lhcml.BetaVAE, "alpha": lhcml.AlphaVAE}
PAPER = {f"paper {name}": partial(kind, preset="paper") for name, kind in VAES.items()}
ALL = TRANSFORMERS | VAES | PAPER


@pytest.fixture(scope="module")
def trained(mixed):
    models = {}

    def get(name):
        if name not in models:
            models[name] = ALL[name]().fit(
                mixed[::3], steps=150 if name in PAPER else 12, progress=False
            )
        return models[name]

    return get


@pytest.mark.parametrize("name", ALL)
class TestEveryGenerator:
    def test_gives_exactly_n_sorted_events_with_the_training_fields(self, name, trained, mixed):
        for n in (0, 1, 777):
            events = trained(name).sample(n, seed=0)
            assert len(events) == n
            assert events.type.content == mixed.type.content
        assert ak.all(events.weight == 1)
        assert ak.all(events.muons.mass == mixed.muons.mass[0, 0])
        for objects in (events.muons, events.jets):
            assert ak.all(objects.pt[:, 1:] <= objects.pt[:, :-1])
            assert ak.all(np.isfinite(objects.E))
        assert set(ak.num(trained(name).sample(50, seed=0, jets=1).jets)) == {1}

    def test_equal_seeds_give_equal_events(self, name, trained):
        first = trained(name).sample(300)
        assert_same(trained(name).sample(300, seed=first.attrs["provenance"]["seed"]), first)
        assert not ak.array_equal(trained(name).sample(300), first)

    def test_a_saved_model_is_the_same_model_and_trains_on(self, name, trained, mixed, tmp_path):
        model = trained(name)
        model.save(tmp_path / "model.safetensors")
        loaded = lhcml.load(tmp_path / "model.safetensors")
        assert_same(loaded.sample(200, seed=3), model.sample(200, seed=3))
        assert (loaded.history, loaded.settings()) == (model.history, model.settings())
        assert loaded.total_weight == pytest.approx(ak.sum(mixed[::3].weight))
        loaded.fit(mixed[::3], steps=2, progress=False)
        assert loaded.history.step[-1] == model.history.step[-1] + 2

    def test_scores_strange_events_as_anomalies(self, name, trained, mixed):
        events = mixed[-200:]
        strange = changed(events, "muons", "pt", 8 * events.muons.pt)
        scores = [trained(name).anomaly_score(x) for x in (events, strange)]
        assert np.mean(scores[1] > scores[0]) > 0.9

    def test_refuses_bad_requests(self, name, trained, mixed):
        with pytest.raises(RuntimeError, match="not trained"):
            ALL[name]().sample(1)
        with pytest.raises(ValueError, match="no events"):
            ALL[name]().fit(mixed[:0])
        with pytest.raises(MemoryError, match="stream"):
            trained(name).sample(10**11)


@pytest.mark.parametrize("name", TRANSFORMERS | VAES)
def test_events_are_physical(name, trained):
    events = trained(name).sample(777, seed=0)
    assert ak.all(ak.sum(events.muons.charge, axis=1) == 0)
    assert ak.all(events.jets.pt >= 20)
    assert ak.all(events.jets.mass >= 0)
    assert (
        stats.kstest(events.muons.phi[:, 0], stats.uniform(-np.pi, 2 * np.pi).cdf).statistic < 0.12
    )


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_log_prob_is_finite_inside_the_support_only(name, trained, mixed):
    model, events = trained(name), mixed[::3][-200:]
    assert np.isfinite(model.log_prob(events)).all()
    assert (model.log_prob(changed(events, "jets", "pt", events.jets.pt * 0 + 19)) == -np.inf).all()
    assert (
        model.log_prob(changed(events, "muons", "charge", abs(events.muons.charge))) == -np.inf
    ).all()
    assert np.isfinite(model.log_prob(lhcml.datasets.zjets(4)[:5])).all() == (name == "two-fold")


@pytest.mark.parametrize("name", ["default", "two-fold", *VAES, *PAPER])
def test_empty_events_and_objects_seen_once_or_never(name):
    events = any_final_state(600)
    first = int(ak.argmax(ak.num(events.photons)))
    events["photons"] = events.photons[
        ak.broadcast_arrays(np.arange(600) == first, events.photons.pt)[0]
    ]
    events["muons"] = events.muons[:, :0]
    assert ak.any(ak.num(events.jets) + ak.num(events.electrons) + ak.num(events.photons) == 0)
    model = ALL[name]().fit(events, steps=10, progress=False)
    generated = model.sample(3000, seed=0)
    assert np.isfinite(model.history.validation).all()
    assert generated.type.content == events.type.content
    assert ak.all(np.isfinite(ak.ravel(generated)))


def test_two_fold_extrapolates_by_its_stop_probabilities(trained):
    model = trained("two-fold")
    shares, stops = model.multiplicities, model.stop_probabilities
    assert 1 - stops[3] == pytest.approx(shares[3] / shares[2])
    events = model.sample(3000, jets=[5, 6], seed=0)
    assert ak.mean(ak.num(events.jets) == 6) == pytest.approx(
        (1 - stops[3]) / (2 - stops[3]), abs=0.03
    )
    first, second = ak.unzip(ak.combinations(events.jets, 2))
    assert ak.min(first.deltaR(second)) > 0.39
    assert max(ak.num(model.sample(3000, seed=0).jets)) == 3
    with pytest.raises(ValueError, match="extrapolates to 9 at most"):
        model.sample(1, jets=30)
    with pytest.raises(ValueError, match="cannot give"):
        trained("default").sample(1, jets=5)


def test_a_saved_model_keeps_all_its_arguments(mixed, tmp_path):
    cuts = {"pt_j": np.float32(20), "m_ll": (None, 200)}
    model = lhcml.JetGPT(cuts=cuts, resonances=[("l1", "l2")], fields=("jets", "muons"))
    before = model.settings()
    cuts["pt_j"] = 99
    signed = ak.with_field(mixed, np.where(np.arange(len(mixed)) % 9, 1, -1), "weight")
    model.fit(signed[::5], steps=1, progress=False).save(tmp_path / "model.safetensors")
    assert lhcml.load(tmp_path / "model.safetensors").settings() == model.settings() == before
    assert (before["cuts"]["pt_j"], before["resonances"]) == (20, [["l1", "l2"]])


@pytest.mark.parametrize(
    ("kind", "one", "other"),
    [
        (lhcml.JetGPT, {"order": "fix0"}, {"order": "fix4"}),
        (lhcml.BetaVAE, {"beta": 0.1}, {"beta": 0.5}),
    ],
)
def test_a_checkpoint_serves_only_its_own_settings(kind, one, other, mixed, tmp_path, monkeypatch):
    monkeypatch.setattr("lhcml.training.loop.CHECKPOINT_SECONDS", 0)
    for options in (one, other, one):
        kind(**options).fit(mixed[::20], steps=3, progress=False, checkpoints=tmp_path)
    assert len(list(tmp_path.iterdir())) == 2


def test_the_papers_vae_is_a_class_of_its_own(trained, tmp_path):
    trained("paper beta").save(tmp_path / "model.safetensors")
    loaded = lhcml.load(tmp_path / "model.safetensors")
    assert (type(loaded).__name__, loaded.beta, loaded.alpha) == ("PaperVAE", 0.001, None)

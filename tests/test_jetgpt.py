import copy
import json

import awkward as ak
import numpy as np
import pytest
import safetensors.numpy
import torch
from helpers import any_final_state, assert_same, changed, known_density, regular
from scipy import stats

import lhcml
from lhcml.events.record import make_events
from lhcml.formats import model_file
from lhcml.generators.density import Density


def fit(events, steps=20, **options):
    return lhcml.JetGPT(**options).fit(events, steps=steps, progress=False)


def test_recovers_a_known_density():
    model = fit(known_density(30_000, 0)[0], steps=400)
    unseen, exact = known_density(10_000, 1)
    difference = exact - model.log_prob(unseen)
    difference = difference[np.isfinite(difference)]
    assert len(difference) > 9990
    assert -0.005 < difference.mean() < 0.02  # the KL divergence
    assert difference.std() < 0.2
    jets = model.sample(20_000, seed=0).jets[:, 0]
    assert ak.mean(jets.mass == 0) == pytest.approx(0.1, abs=0.012)
    assert stats.kstest(jets.eta - np.log(jets.pt / 50), stats.norm(0, 0.7).cdf).statistic < 0.02


def test_log_prob_is_normalised_when_cuts_reject_events():
    """Two models of the same support, of which one rejects many more events than the other."""
    events = lhcml.datasets.zjets(1)
    events = events[ak.all(abs(events.muons.eta) < 1.0, axis=1)]
    p, q = fit(events, steps=3), fit(events, steps=150)
    drawn = q.sample(20_000, seed=0)
    assert ak.max(abs(drawn.muons.eta)) <= 1.0
    back = p.sample(20_000, seed=0)
    # Each side's mean of the other's share of p + q is ∫ pq / (p + q) if both are normalised.
    shares = [
        np.mean(1 / (1 + np.exp(a.log_prob(x) - b.log_prob(x))))
        for a, b, x in ((q, p, drawn), (p, q, back))
    ]
    assert q._fitted.acceptance.cells[0, 1] - p._fitted.acceptance.cells[0, 1] > 0.04
    assert shares[0] == pytest.approx(shares[1], rel=0.012)


def test_weights_shape_what_is_learned_negative_ones_too(random):
    size = 30_000
    eta = random.uniform(-2, 2, size)
    weight = np.where(
        eta > 1, random.choice([1.0, -1.0], size, p=[0.75, 0.25]), np.where(eta < -1, 2.0, 1.0)
    )
    weight[::50] = 0
    jets = regular(
        20 + random.exponential(30, (size, 1)),
        eta[:, None],
        random.uniform(-np.pi, np.pi, (size, 1)),
        0.0,
    )
    model = fit(make_events({"jets": jets, "weight": weight}), steps=400)
    shares = np.histogram(model.sample(30_000, seed=0).jets.eta[:, 0], [-2, -1, 1, 2])[0] / 30_000
    np.testing.assert_allclose(shares, np.array([2, 2, 0.5]) / 4.5, atol=0.025)
    assert model.total_weight == pytest.approx(weight.sum())


def test_multiplicities_follow_the_weights_or_the_request(model, mixed):
    expected = np.bincount(ak.num(mixed.jets), mixed.weight) / ak.sum(mixed.weight)
    counts = np.bincount(ak.num(model.sample(20_000, seed=0).jets), minlength=4)
    assert stats.chisquare(counts, 20_000 * expected).pvalue > 1e-3
    assert set(ak.num(model.sample(500, seed=0, jets=3).jets)) == {3}
    assert set(ak.num(model.sample(2000, seed=0, jets=[2, 3]).jets)) == {2, 3}


def test_a_dead_region_stays_empty():
    events = lhcml.datasets.zjets(1)

    def dead(events):
        jet = events.jets[:, 0]
        return (jet.eta > 0) & (jet.eta < 1.5) & (jet.phi > 0.5) & (jet.phi < 3)

    assert ak.mean(dead(events)) > 0.09
    assert ak.mean(dead(fit(events[~dead(events)], steps=500).sample(10_000, seed=0))) < 0.02


def test_any_final_state_keeps_its_fields_tags_and_balance():
    events = ak.with_field(any_final_state(6000), 7, "run")
    with pytest.warns(UserWarning, match="Not modelled: run"):
        generated = fit(events, steps=60).sample(4000, seed=0)
    assert generated.type.content == any_final_state(5).type.content
    assert ak.mean(generated.jets.btag) == pytest.approx(0.3, abs=0.04)
    visible = sum(
        ak.sum(generated[name].px, axis=1) for name in ("muons", "electrons", "photons", "jets")
    )
    assert np.std(visible + generated.met.px) == pytest.approx(5, rel=0.2)


def test_a_second_fit_continues_and_training_is_reproducible(three_jets):
    events = three_jets[:4000]
    model = fit(events, steps=10)
    if model.device.type == "cpu":
        assert_same(fit(events, steps=10).sample(50, seed=0), model.sample(50, seed=0))
    loss = min(model.history.validation)
    model.fit(events, steps=40, progress=False)
    assert model.history.step[-1] == 50
    assert model.history.validation[-1] < loss
    with pytest.raises(ValueError, match=r"first fit had no events with .*'jets': 2"):
        model.fit(lhcml.datasets.zjets(2)[:500], steps=1, progress=False)


def test_events_outside_given_cuts_are_reported(three_jets):
    with pytest.warns(UserWarning, match=r"\d+ of 2000 events lie outside"):
        model = fit(three_jets[:2000], steps=2, cuts={"pt_j": 25})
    assert ak.min(model.sample(500, seed=0).jets.pt) > 25


def test_streaming_gives_the_events_of_sample(model, monkeypatch):
    monkeypatch.setattr("lhcml.generators.density.Density.batch", lambda _: 128)
    monkeypatch.setattr("lhcml.generators.base.CHUNK_EVENTS", 300)
    chunks = list(model.stream(1000, seed=5))
    assert [len(chunk) for chunk in chunks] == [300, 300, 300, 100]
    assert_same(ak.concatenate(chunks), model.sample(1000, seed=5))
    assert len(np.unique(ak.concatenate(chunks).muons.pt[:, 0])) == 1000


def test_sampling_halves_its_batch_when_memory_runs_out(model, monkeypatch):
    model, propose = copy.deepcopy(model), Density.propose

    def in_little_memory(self, content, *others):
        if content.shape[1] > 1100:
            raise torch.OutOfMemoryError
        return propose(self, content, *others)

    monkeypatch.setattr(Density, "propose", in_little_memory)
    assert len(np.unique(model.sample(3000, seed=0).muons.pt[:, 0])) == 3000
    assert model._fitted.batch() <= 1100


def test_events_do_not_depend_on_the_number_of_threads(model):
    one = model.sample(20_000, seed=0)
    torch.set_num_threads(2)
    try:
        assert_same(model.sample(20_000, seed=0), one, 1e-3)
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)


def test_a_large_sample_keeps_its_extremes_and_rare_contents(mixed, monkeypatch, recwarn):
    monkeypatch.setattr("lhcml.phasespace.space.MOST_FITTED", 500)
    events = lhcml.concatenate([mixed, lhcml.datasets.zjets(5)[:1]])
    model = fit(events, steps=2)
    assert not [warning for warning in recwarn if "left out" in str(warning.message)]
    assert np.isfinite(model.log_prob(events)).all()


def test_declared_resonances_sharpen_the_mass_peaks():
    events = lhcml.datasets.top_pairs()[:8000]
    events = events[ak.num(events.jets) == 4]
    chi2 = [
        lhcml.compare(
            events, fit(events, 100, resonances=groups).sample(3000, seed=0), only="m_role.*"
        ).chi2["Generated"]
        for groups in (None, [(2,), (2, 1)])
    ]
    for name in ("m_role_2", "m_role_1_2"):
        assert chi2[1][name] < chi2[0][name] / 2
    with pytest.raises(ValueError, match="unknown role 7"):
        fit(events, resonances=[(2, 7)])
    with pytest.raises(ValueError, match="needs two jets"):
        fit(events, resonances=[(1,)])


def test_the_pretrained_model_gives_each_multiplicity():
    model = lhcml.pretrained("zjets")
    assert list(model.multiplicities) == [0, 1, 2, 3, 4, 5]
    generated, true = model.sample(5000, seed=0, jets=5), lhcml.datasets.zjets(5)
    assert stats.ks_2samp(generated.jets.pt[:, 4], true.jets.pt[:, 4]).statistic < 0.04


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_models_move_between_devices(model, mixed, tmp_path):
    assert model.device.type == "cuda"
    model.save(tmp_path / "model.safetensors")
    on_cpu = lhcml.load(tmp_path / "model.safetensors", device="cpu")
    np.testing.assert_allclose(on_cpu.log_prob(mixed[::20]), model.log_prob(mixed[::20]), atol=0.02)
    assert (
        lhcml.compare(on_cpu.sample(20_000, seed=0), model.sample(20_000, seed=0))
        .chi2.mean()
        .iloc[0]
        < 1.4
    )


class TestBadInput:
    def test_events(self, mixed):
        broken = changed(
            mixed, "jets", "eta", ak.where(mixed.jets.pt > 200, np.nan, mixed.jets.eta)
        )
        cases = [
            (mixed[:0], {}, "no events"),
            (mixed[:5], {}, "at least 20 events"),
            (broken, {}, r"jets.eta is NaN or infinite in \d+ of 6000 events"),
            (mixed[["weight"]], {}, "nothing to learn"),
            (mixed[["jets", "weight"]], {"preset": "thesis"}, "needs two muons"),
            (ak.with_field(mixed, -1.0, "weight"), {}, "positive sum"),
            (mixed, {"preset": "thesis", "order": ["pt_l1", "energy"]}, "unknown channel 'energy'"),
            (mixed, {"preset": "thesis", "order": ["pt_l1"]}, "misses eta_l1"),
            (mixed, {"resonances": [("j1", "j2")]}, "unknown resonance"),
        ]
        for events, options, message in cases:
            with pytest.raises(ValueError, match=message):
                fit(events, **options)
        with pytest.raises(TypeError, match="awkward array of events"):
            fit(np.zeros((100, 20)))

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"preset": "huge"}, "unknown preset"),
            ({"order": "fix2"}, "unknown order"),
            ({"order": ["a", "a"]}, "repeats a"),
            ({"device": "tpu"}, "no device"),
        ],
    )
    def test_arguments(self, options, message):
        with pytest.raises(ValueError, match=message):
            lhcml.JetGPT(**options)

    def test_requests(self, model, mixed):
        with pytest.raises(ValueError, match=r"trained on events with \[0, 1, 2, 3\] jets"):
            model.sample(10, jets=5)
        with pytest.raises(ValueError, match="whole number"):
            model.sample(-1)
        with pytest.raises(MemoryError, match="stream"):
            model.sample(10**11)
        with pytest.raises(RuntimeError, match="not trained"):
            lhcml.JetGPT().sample(1)
        with pytest.raises(ValueError, match="needs 'jets'"):
            model.log_prob(mixed[["muons"]])

    def test_model_files(self, model, tmp_path):
        path = tmp_path / "model.safetensors"
        with pytest.raises(FileNotFoundError, match=r"folder .* does not exist"):
            model.save(tmp_path / "missing" / "model.safetensors")
        model.save(path)
        kind, configuration, tensors, _ = model_file.read(path)
        path.write_bytes(path.read_bytes()[:-100])
        with pytest.raises(ValueError, match="truncated"):
            lhcml.load(path)
        safetensors.numpy.save_file(tensors, path)
        with pytest.raises(ValueError, match="no lhcml model"):
            lhcml.load(path)
        header = {"format": 99, "kind": kind, "configuration": configuration}
        safetensors.numpy.save_file(tensors, path, {"lhcml": json.dumps(header)})
        with pytest.raises(ValueError, match="upgrade lhcml"):
            lhcml.load(path)
        configuration["network"] |= {"width": 2048, "blocks": 48, "layers": 16}  # 15 GB
        model_file.write(path, kind, configuration, tensors)
        with pytest.raises(ValueError, match=r"damaged.*declares [\d,]+ weights"):
            lhcml.load(path)
        configuration["space"]["layout"]["slots"]["jets"] = 10**12
        model_file.write(path, kind, configuration, tensors)
        with pytest.raises(ValueError, match=r"damaged.*a model takes 512"):
            lhcml.load(path)

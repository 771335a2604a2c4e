import awkward as ak
import numpy as np
import pytest
import safetensors.numpy
import torch
from helpers import any_final_state, assert_same, known_density, regular
from scipy import stats

import lhcml
from lhcml.events.record import make_events
from lhcml.networks.latent import CouplingFlow, Latent
from lhcml.phasespace.layout import Layout
from lhcml.phasespace.slots import to_slots


@pytest.fixture(scope="module")
def ttbar():
    return lhcml.datasets.darkmachines("ttbar")[:12_000]


@pytest.fixture(scope="module")
def paper(ttbar):
    return lhcml.BetaVAE(preset="paper").fit(ttbar[:3000], steps=500, progress=False)


def test_the_loss_is_the_papers():
    mean, width, reconstruction = torch.randn(5, 4), torch.rand(5, 4) + 0.1, torch.rand(5)
    normal = torch.distributions.Normal
    divergence = torch.distributions.kl_divergence(normal(mean, width), normal(0, 1)).sum(1)
    loss = Latent(4, 0.2, None, None).objective(reconstruction, mean, width)
    torch.testing.assert_close(loss, 0.8 * reconstruction + 0.2 * divergence)
    alpha = Latent(4, None, 0.3, None)
    assert torch.equal(alpha.objective(reconstruction, mean, width), reconstruction)
    assert (alpha.posterior(torch.randn(5, 8))[1] == 0.3).all()


def test_the_flow_draws_from_its_own_density():
    torch.manual_seed(0)
    flow, noise, context = (
        CouplingFlow(4, 2).double(),
        torch.randn(1, 4).double(),
        torch.randn(1, 2).double(),
    )
    for p in flow.parameters():
        p.data += 0.1 * torch.randn_like(p)
    jacobian = torch.autograd.functional.jacobian(lambda x: flow.from_gaussian(x, context), noise)
    exact = stats.norm.logpdf(noise).sum() - jacobian[0, :, 0].slogdet()[1].item()
    assert flow.log_prob(flow.from_gaussian(noise, context), context).item() == pytest.approx(exact)


def test_slots_go_b_jets_jets_leptons_photons():
    events = any_final_state(300)
    _, kinds, features = to_slots(events, Layout.of(events))
    group = np.select([kinds == 0, kinds < 3, kinds < 7], [9, kinds, 3], 4)
    assert (np.diff(group) >= 0).all()
    assert (np.diff(features[..., 1])[np.diff(group) == 0] <= 0).all()
    np.testing.assert_array_equal((kinds == 1).sum(1), ak.sum(events.jets.btag, axis=1))
    np.testing.assert_allclose(
        (features[..., 0] * (group < 3)).sum(1), ak.sum(events.jets.E, axis=1), rtol=1e-5
    )


def test_crowded_events_are_counted(random):
    def events(jets):
        return make_events({"jets": regular(random.uniform(20, 90, (30, jets)), 1.0, 0.5, 5.0)})

    with pytest.warns(UserWarning, match="30 of 60 events have more than 19 objects"):
        lhcml.AlphaVAE(preset="paper").fit(
            lhcml.concatenate([events(3), events(25)]), steps=1, progress=False
        )


def test_resimulation_copies_and_says_so_and_sampling_does_not(paper, ttbar):
    train, test = ttbar[:3000], ttbar[3000:]
    smeared = paper.resimulate(train)
    assert ak.array_equal(smeared.weight, train.weight)
    samples = {
        "Train": train,
        "VAE": smeared,
        "Noise": paper.sample(3000, seed=0, source="mixture"),
    }
    comparison = lhcml.compare(test, samples, only=lhcml.studies.LEADING_OBSERVABLES)
    assert comparison.memorised["VAE"][0] > 0.3
    assert comparison.memorised["Noise"][0] < 0.03
    legend = [text.get_text() for text in comparison.plot("e_j1").axes[0].get_legend().texts]
    assert legend[2:] == ["VAE (smeared true events)", "Noise"]


def test_a_models_size_does_not_grow_with_its_training_events(paper, ttbar, tmp_path):
    sizes = []
    for model in (paper, lhcml.BetaVAE(preset="paper").fit(ttbar[:100], steps=1, progress=False)):
        model.save(tmp_path / "vae.safetensors")
        sizes.append(
            {
                k: x.shape
                for k, x in safetensors.numpy.load_file(tmp_path / "vae.safetensors").items()
            }
        )
    assert sizes[0] == sizes[1]
    assert paper._fitted.network.latent.shares.max() < 0.9  # a mixture was fitted


@pytest.mark.parametrize("kind", [lhcml.BetaVAE, lhcml.AlphaVAE])
def test_default_vaes_generate_valid_balanced_events_from_noise(kind, ttbar):
    model = kind().fit(ttbar[:8000], steps=150, progress=False)
    generated = model.sample(20_000, seed=0)
    comparison = lhcml.compare(ttbar[8000:], generated, only=lhcml.studies.LEADING_OBSERVABLES)
    assert comparison.classifier("Generated").auc[0] < 0.7
    assert comparison.chi2["Generated"]["balance_met"] < 3
    assert ak.min(generated.jets.pt) >= 20
    assert ak.max(abs(generated.jets.eta[generated.jets.btag])) <= 2.5
    for name in ("photons", "electrons", "muons"):
        expected = 2.5 * ak.sum(ak.num(ttbar[:8000][name]))
        assert abs(ak.sum(ak.num(generated[name])) - expected) < 4 * np.sqrt(expected)
    assert_same(model.sample(9, seed=1, source="learned"), model.sample(9, seed=1))
    assert len(model.resimulate(ttbar[:50])) == 50


def test_the_anomaly_score_bounds_the_known_density():
    model = lhcml.BetaVAE().fit(known_density(10_000, 0)[0], steps=300, progress=False)
    unseen, exact = known_density(3000, 1)
    assert 0 < np.ma.masked_invalid(model.anomaly_score(unseen) + exact).mean() < 0.3


def test_the_search_finds_stops(paper, ttbar):
    table = lhcml.studies.search_anomalies(
        {"VAE": paper}, ttbar[3000:6000], lhcml.datasets.darkmachines("stop")[:2000]
    ).table
    assert list(table.index) == ["VAE", "MET cut"]
    assert (table["AUC"] > [0.6, 0.9]).all()


def test_a_real_file_keeps_its_preselection(samples):
    events = lhcml.read(samples / "monojet_Zp2000.0_DM_50.0_chan3.csv")
    generated = lhcml.BetaVAE().fit(events, steps=20, progress=False).sample(2000, seed=0)
    assert ak.min(ak.sum(generated.jets.pt, axis=1)) >= 600
    assert ak.min(generated.met.pt) >= 100


def test_bad_arguments(paper):
    for kind, value in (
        (lhcml.BetaVAE, 1.1),
        (lhcml.BetaVAE, -0.1),
        (lhcml.BetaVAE, np.nan),
        (lhcml.AlphaVAE, -1),
    ):
        with pytest.raises(ValueError, match=r"between 0 and 1|0 or more"):
            kind(value)
    with pytest.raises(ValueError, match="unknown preset"):
        lhcml.BetaVAE(preset="thesis")
    with pytest.raises(ValueError, match="sources are gaussian, mixture"):
        paper.sample(5, source="learned")

import copy
import math
from dataclasses import replace
from functools import partial

import pytest
import torch
from helpers import with_everything

import lhcml
from lhcml.generators.presets import PRESETS
from lhcml.networks.attention import Transformer
from lhcml.networks.mixture import Mixture
from lhcml.phasespace.channels import Head
from lhcml.phasespace.objects import Objects, content_of
from lhcml.training.batches import Batches, Data
from lhcml.training.stepper import Stepper


def scrambled(module, size=0.1):
    """Blocks and heads start at zero, which would hide any leak through them."""
    torch.manual_seed(0)
    with torch.no_grad():
        for p in module.parameters():
            p += size * torch.randn_like(p)
    return module


MODELS = {
    "default": lhcml.JetGPT,
    "thesis": partial(lhcml.JetGPT, "thesis", "fix1"),
    "ordered": partial(lhcml.JetGPT, order="fix4"),
    "permutrained": partial(lhcml.JetGPT, order=lhcml.Permutrain(orders=24)),
    "two-fold": lhcml.TwoFoldGPT,
}


@pytest.fixture(scope="module", params=MODELS)
def untrained(request, mixed):
    model = MODELS[request.param](device="cpu").fit(mixed, steps=1, progress=False)
    scrambled(model._fitted.network)
    return model


@pytest.mark.parametrize("tokens", [4, 12])
@pytest.mark.parametrize("masked", [False, True])
def test_attention_is_causal_and_the_cache_agrees(tokens, masked):
    transformer = scrambled(Transformer(16, 2, 2, 2))
    x = torch.randn(tokens, 5, 16, requires_grad=True)
    present = torch.rand(tokens, 5) < 0.7 if masked else None
    y = transformer(x)
    (gradient,) = torch.autograd.grad(y[2].sum(), x)
    assert gradient[:2].any()
    assert not gradient[3:].any()
    cache = transformer.new_cache(tokens, 5, x)
    with torch.no_grad():
        stepwise = torch.cat([transformer(x[i : i + 1], present, cache, i) for i in range(tokens)])
        for event in range(5):  # as if the absent tokens were not there
            own = present[:, event] if masked else slice(None)
            if len(alone := x[own, event, None]):
                torch.testing.assert_close(stepwise[own, event], transformer(alone)[:, 0])


def test_a_channel_depends_only_on_earlier_ones(untrained, mixed):
    space, network = untrained._fitted.space, untrained._fitted.network
    encoded = space.encode_events(mixed[-50:])[0]
    names = [channel.name for channel in space.channels]
    order = [names.index(name) for name in untrained.channels]
    before = network.log_probs(encoded)
    for position in (0, 5, 13):
        value = encoded.value.clone()
        value[:, order[position]] += 0.5
        moved = (network.log_probs(encoded._replace(value=value)) != before).any(1)[order]
        assert not moved[:position].any()
        assert moved[position + 1]


def assert_sampler_matches_training(model, content, monkeypatch):
    space, network = model._fitted.space, model._fitted.network
    total, draw, log_prob = torch.zeros(len(content)), Mixture.draw, network.mixture.log_prob
    drawn, present = {}, network.present(content)

    def recording(self, output, channel, anchors, uniform):
        value, state = draw(self, output, channel, anchors, uniform)
        rows = tape.rows if isinstance(channel, int) else slice(None)
        channel = torch.tensor([[channel]]) if isinstance(channel, int) else channel
        offsets = 0.0 if anchors is None else anchors
        density = log_prob(output, channel, offsets, value[None], state[None])[0]
        total[rows] += density * present.gather(0, channel.expand(1, len(content)))[0, rows]
        return value, state

    def asked(i, rows, *hints):
        drawn[i] = rows, *sampler(i, rows, *hints)
        return drawn[i][1:]

    monkeypatch.setattr(Mixture, "draw", recording)
    tape = space.decoder(content.T, asked, {})
    with torch.no_grad():
        sampler = network.sampler(content, torch.rand(len(space.channels), 2, len(content)), {})
        encoded = space.encode(space.walk(tape))[0]
        for i, (rows, value, state) in drawn.items():  # far tails do not survive the round trip
            encoded.value[rows, i] = value.double()
            encoded.state[rows, i] = state.to(encoded.state.dtype)
        torch.testing.assert_close(-network.loss(*encoded), total, atol=5e-3, rtol=1e-4)


def test_sampling_with_the_cache_uses_the_density_that_training_does(untrained, monkeypatch):
    content = torch.tensor([[2, 0], [2, 2], [2, 1], *[[2, 2]] * 3] * 10)  # and no third jet
    assert_sampler_matches_training(untrained, content, monkeypatch)


@pytest.mark.parametrize("name", ["default", "direct", "ordered", "two-fold"])
def test_so_it_does_with_any_fields_and_collections(name, monkeypatch):
    monkeypatch.setattr("lhcml.networks.particles.TOKEN_CHANNELS", 5)
    shape = replace(PRESETS["default"].shape, ranks=2, direct=30)
    direct = partial(lhcml.JetGPT, replace(PRESETS["default"], shape=shape))
    events = with_everything(1500)
    model = (MODELS | {"direct": direct})[name](device="cpu").fit(events, steps=1, progress=False)
    scrambled(model._fitted.network, 0.03)
    content = content_of(events[:60], model._fitted.space.layout).T
    assert_sampler_matches_training(model, content, monkeypatch)
    monkeypatch.undo()
    assert_step_never_waits(model, events)


@pytest.mark.parametrize(
    ("kind", "atoms"),
    [
        ("continuous", []),
        ("continuous", [0.0]),
        ("periodic", []),
        ("categorical", [-1, 1, 3]),
        ("ordinal", [0, 0.01, *range(1, 30)]),
    ],
)
@pytest.mark.parametrize("numbered", [False, True])
def test_mixture_is_normalised_and_draws_follow_it(kind, atoms, numbered):
    torch.manual_seed(1)
    mixture = Mixture([Head(kind, atoms, [1 + x for x in atoms], {}, [])], 6, 0.005)
    output, channel, anchors = (
        torch.randn(1, 18, 1),
        torch.zeros(1, 1, dtype=torch.long),
        torch.randn(6, 1) * (kind != "ordinal"),
    )
    reach = math.pi if kind == "periodic" else 30
    x = (torch.arange(6000) + 0.5) / 3000 * reach - reach

    def probability(value, state):
        return mixture.log_prob(
            output, channel, anchors, value[None], torch.full((1, len(value)), state)
        )[0].exp()

    cells = probability(x, 0) * (reach / 3000) * (kind != "ordinal")
    masses = torch.tensor([float(probability(torch.zeros(1), k + 1)) for k in range(len(atoms))])
    assert float(cells.sum() + masses.sum()) == pytest.approx(1, abs=1e-3)

    size = 100_000
    value, state = mixture.draw(
        output.expand(1, 18, size),
        0 if numbered else channel,
        anchors.expand(6, size),
        torch.rand(2, size),
    )
    torch.testing.assert_close(
        state.bincount(minlength=len(atoms) + 1)[1:] / size, masses, atol=0.006, rtol=0
    )
    below = torch.searchsorted(value[state == 0].sort()[0], x + reach / 6000) / size
    torch.testing.assert_close(below, cells.cumsum(0), atol=0.006, rtol=0)


def test_grouping_events_by_their_particles_changes_no_density(untrained, mixed):
    space, network = untrained._fitted.space, untrained._fitted.network
    events = mixed[[*range(60), 1500, 3000, 5999]]
    alone = [network.loss(*space.encode_events(events[k : k + 1])[0]) for k in (0, -3, -2, 62)]
    together = network.loss(*space.encode_events(events)[0])
    torch.testing.assert_close(together[[0, -3, -2, -1]], torch.cat(alone), atol=1e-2, rtol=1e-3)


def assert_step_never_waits(model, events):
    """A CUDA graph needs that. Tensors on the meta device have no values, so a wait would raise."""
    module = copy.deepcopy(model._fitted.module).to("meta").train()
    data = Data.of(torch.ones(200), *model._fitted.space.columns(events[:200]))
    stepper = Stepper(module, Batches(data, 64, torch.device("meta")))
    stepper.signed = True
    for _ in range(2):
        stepper.optimiser.prepare(1e-3, 1e-3)
        stepper.step()
    assert stepper.loss_sum.is_meta


@pytest.mark.parametrize(
    "new",
    [lhcml.BetaVAE, partial(lhcml.AlphaVAE, preset="paper"), partial(lhcml.JetGPT, bayesian=True)],
)
def test_the_other_models_steps_never_wait_either(new, mixed):
    assert_step_never_waits(
        new(device="cpu").fit(mixed[::10], steps=1, progress=False), mixed[::10]
    )


def test_a_training_step_stays_on_its_device_and_never_waits_for_it(untrained, mixed):
    assert_step_never_waits(untrained, mixed)
    space = untrained._fitted.space
    objects = Objects.of(mixed[:200], space.layout)
    objects = Objects(
        {name: x.to("meta") for name, x in objects.values.items()}, objects.content.to("meta")
    )
    if not space.linear:
        assert copy.deepcopy(space).encode(objects)[1].is_meta
        assert space.cuts.passes(objects, space.layout).is_meta

import copy
import math
from functools import partial

import pytest
import torch

import lhcml
from lhcml.generators import preparation
from lhcml.networks.attention import Transformer
from lhcml.networks.mixture import Mixture
from lhcml.phasespace.channels import Channel
from lhcml.phasespace.objects import Objects
from lhcml.training.batches import Batches, Data
from lhcml.training.stepper import Stepper


def scrambled(module):
    """Blocks and heads start at zero, which would hide any leak through them."""
    torch.manual_seed(0)
    with torch.no_grad():
        for p in module.parameters():
            p += 0.1 * torch.randn_like(p)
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
    y = transformer(x, present)
    (gradient,) = torch.autograd.grad(y[2].sum(), x)
    assert gradient[:2].any()
    assert not gradient[3:].any()
    cache = transformer.new_cache(tokens, 5, x)
    with torch.no_grad():
        stepwise = torch.cat([transformer(x[i : i + 1], present, cache, i) for i in range(tokens)])
    torch.testing.assert_close(stepwise, y)


def test_a_channel_depends_only_on_earlier_ones(untrained, mixed):
    space, network = untrained._fitted.space, untrained._fitted.network
    encoded = preparation.encode(space, mixed[-50:])[0]
    names = [channel.name for channel in space.channels]
    order = [names.index(name) for name in untrained.channels]
    before = network.log_probs(encoded)
    for position in (0, 5, 13):
        value = encoded.value.clone()
        value[:, order[position]] += 0.5
        moved = (network.log_probs(encoded._replace(value=value)) != before).any(1)[order]
        assert not moved[:position].any()
        assert moved[position + 1]


def test_sampling_with_the_cache_uses_the_density_that_training_does(untrained, monkeypatch):
    space, network = untrained._fitted.space, untrained._fitted.network
    content = torch.tensor([[2, 0], [2, 2], [2, 1]] * 20)  # the third jet's steps are skipped
    stepwise, draw, log_prob = [], Mixture.draw, network.mixture.log_prob

    def recording(self, output, channel, anchors, uniform):
        value, state = draw(self, output, channel, anchors, uniform)
        channel = torch.tensor([[channel]]) if isinstance(channel, int) else channel
        density = log_prob(
            output, channel, 0.0 if anchors is None else anchors, value[None], state[None]
        )
        stepwise.append(
            density[0] * network.present(content).gather(0, channel.expand(1, len(content)))[0]
        )
        return value, state

    monkeypatch.setattr(Mixture, "draw", recording)
    drawn = {}
    with torch.no_grad():
        sampler = network.sampler(content, torch.rand(len(space.channels), 2, len(content)), {})
        objects = space.decode(content.T, lambda i, *hints: drawn.setdefault(i, sampler(i, *hints)))
        encoded = space.encode(objects)[0]
        for i, (value, state) in drawn.items():  # far tails do not survive the round trip exactly
            encoded.value[:, i], encoded.state[:, i] = value, state
        torch.testing.assert_close(-network.loss(*encoded), sum(stepwise), atol=2e-3, rtol=0)


@pytest.mark.parametrize(
    ("kind", "atoms"),
    [("continuous", []), ("continuous", [0.0]), ("periodic", []), ("categorical", [-1, 1, 3])],
)
@pytest.mark.parametrize("numbered", [False, True])
def test_mixture_is_normalised_and_draws_follow_it(kind, atoms, numbered):
    torch.manual_seed(1)
    mixture = Mixture([Channel("x", kind, 0, 0, atoms, [], [], 0, [], [], 0)], 6, 0.005)
    output, channel, anchors = (
        torch.randn(1, 18, 1),
        torch.zeros(1, 1, dtype=torch.long),
        torch.randn(6, 1),
    )
    reach = math.pi if kind == "periodic" else 30
    x = (torch.arange(6000) + 0.5) / 3000 * reach - reach

    def probability(value, state):
        return mixture.log_prob(
            output, channel, anchors, value[None], torch.full((1, len(value)), state)
        )[0].exp()

    cells = probability(x, 0) * (reach / 3000)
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
    alone = [
        network.loss(*preparation.encode(space, events[k : k + 1])[0]) for k in (0, -3, -2, 62)
    ]
    together = network.loss(*preparation.encode(space, events)[0])
    torch.testing.assert_close(together[[0, -3, -2, -1]], torch.cat(alone), atol=1e-2, rtol=1e-3)


def assert_step_never_waits(model, events):
    """A CUDA graph needs that. Tensors on the meta device have no values, so a wait would raise."""
    module = copy.deepcopy(model._module(model._fitted)).to("meta").train()
    data = Data.of(torch.ones(200), *model._fitted.columns(events[:200]))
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
        assert space.inside(objects).is_meta

import copy
import math

import pytest
import torch

import lhcml
from lhcml.generators import preparation
from lhcml.networks.attention import Transformer
from lhcml.networks.mixture import Mixture
from lhcml.phasespace.channels import Channel
from lhcml.phasespace.objects import Objects
from lhcml.training.loop import _Run
from lhcml.training.optimiser import Soap


def scrambled(module):
    """Blocks and heads start at zero, which would hide any leak through them."""
    torch.manual_seed(0)
    with torch.no_grad():
        for p in module.parameters():
            p += 0.1 * torch.randn_like(p)
    return module


@pytest.fixture(
    scope="module", params=[{}, {"preset": "thesis", "order": "fix1"}, {"order": "fix4"}], ids=str
)
def untrained(request, mixed):
    model = lhcml.JetGPT(**request.param, device="cpu").fit(mixed, steps=1, progress=False)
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
    encoded = preparation.encode(space, Objects.of(mixed[-50:], space.layout))[0]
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
        sampler = network.sampler(content, torch.rand(len(space.channels), 2, len(content)))
        objects = space.decode(content.T, lambda i, *hints: drawn.setdefault(i, sampler(i, *hints)))
        encoded = space.encode(objects)[0]
        for i, (value, state) in drawn.items():  # far tails do not survive the round trip exactly
            encoded.value[:, i], encoded.state[:, i] = value, state
        torch.testing.assert_close(-network(*encoded), sum(stepwise), atol=2e-3, rtol=0)


@pytest.mark.parametrize(
    ("kind", "atoms"),
    [("continuous", []), ("continuous", [0.0]), ("periodic", []), ("categorical", [-1, 1, 3])],
)
def test_mixture_is_normalised_and_draws_follow_it(kind, atoms):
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
        output.expand(1, 18, size), channel, anchors.expand(6, size), torch.rand(2, size)
    )
    torch.testing.assert_close(
        state.bincount(minlength=len(atoms) + 1)[1:] / size, masses, atol=0.006, rtol=0
    )
    below = torch.searchsorted(value[state == 0].sort()[0], x + reach / 6000) / size
    torch.testing.assert_close(below, cells.cumsum(0), atol=0.006, rtol=0)


def test_a_training_step_stays_on_its_device_and_never_waits_for_it(untrained, mixed):
    """A CUDA graph needs both. Tensors on the meta device have no values, so a wait would raise."""
    space, network = untrained._fitted.space, copy.deepcopy(untrained._fitted.network).to("meta")
    objects = Objects.of(mixed[:200], space.layout)
    run = _Run(
        untrained._fitted.network,
        preparation.encode(space, objects)[0],
        torch.ones(200),
        untrained.preset.recipe,
    )
    run.module, run.optimiser, run.signed = network, Soap(network), True
    run.parameters = run.average = run.optimiser.parameters
    run.data = [column.to("meta") for column in run.data]
    for name in ("weight", "rows", "average_rate", "loss_sum"):
        setattr(run, name, getattr(run, name).to("meta"))
    for _ in range(2):
        run.optimiser.prepare(1e-3, 1e-3)
        run.step()
    assert run.loss_sum.is_meta

    objects = Objects(
        {name: x.to("meta") for name, x in objects.values.items()}, objects.content.to("meta")
    )
    if not space.linear:
        assert copy.deepcopy(space).encode(objects)[1].is_meta
        assert space.inside(objects).is_meta

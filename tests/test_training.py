import pytest
import torch
from torch import nn

import lhcml
from lhcml.training import devices
from lhcml.training.batches import Batches, Data
from lhcml.training.loop import History, Recipe, Training
from lhcml.training.modules import Module
from lhcml.training.schedule import Budget

RECIPE = Recipe(rate=0.05, batch=64, gpu_batch=64, decay_epochs=1e6)


class Regression(Module):
    matrices = ("weight",)

    def __init__(self, inputs):
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(1, inputs))

    def forward(self, x, y):
        return ((x @ self.weight.T)[:, 0] - y) ** 2


def problem(size=2000, inputs=4, noise=0.1):
    torch.manual_seed(0)
    x = torch.randn(size, inputs)
    return x, x.sum(1) + noise * torch.randn(size)


def run(data, budget, weight=None, **options):
    module, history = Regression(data[0].shape[1]).to(devices.choose()), History()
    weight = torch.ones(len(data[0])) if weight is None else weight
    Training(module, Data.of(weight, *data), RECIPE, budget, history).run(0, **options)
    return module.cpu(), history


def test_finds_the_weighted_least_squares_solution_with_negative_weights():
    x, y = problem(6000)
    group = torch.arange(len(y)) % 4
    y, weight = torch.where(group > 0, 0.3 * y, y), torch.where(group == 3, -1.0, 1.0)
    exact = torch.linalg.solve((x.T * weight) @ x, (x.T * weight) @ y)
    module, _ = run((x, y), Budget(steps=800), weight)
    assert exact.min() > 0.6  # 0.475 without the signs
    torch.testing.assert_close(module.weight[0].detach(), exact, atol=0.06, rtol=0)


def test_budgets_in_steps_and_epochs_are_exact():
    assert run(problem(), Budget(steps=37))[1].step[-1] == 37
    assert run(problem(), Budget(epochs=2))[1].events[-1] == pytest.approx(2 * 1800, abs=64)


def test_without_a_budget_it_stops_when_validation_does():
    outcomes = []
    module, _ = run(
        problem(), Budget(), callback=lambda progress: outcomes.append(progress.outcome)
    )
    assert outcomes[-1] == "converged"
    torch.testing.assert_close(module.weight.detach(), torch.ones(1, 4), atol=0.03, rtol=0)


def test_keeps_the_best_validated_weights_when_it_overfits():
    x, y = problem(200, inputs=150, noise=30)
    module, history = run((x, y), Budget(steps=600))
    held_out = torch.randperm(200, generator=torch.Generator().manual_seed(0))[:20]
    assert history.validation[-1] > 1.2 * min(history.validation)
    assert module(x[held_out], y[held_out]).mean() <= min(history.validation) * 1.001


def test_an_interrupt_leaves_trained_weights(monkeypatch):
    monkeypatch.setattr("lhcml.training.loop.REPORT_SECONDS", 0)

    def interrupt(progress):
        if progress.epochs > 5 and not progress.outcome:
            raise KeyboardInterrupt

    module, history = run(problem(), Budget(steps=10**6), callback=interrupt)
    assert history.step[-1] < 200
    assert module(*problem()).mean() < 0.1


def test_a_loss_that_is_not_finite_stops_with_good_weights():
    x, y = problem()
    y[torch.randperm(2000, generator=torch.Generator().manual_seed(0))[-1]] = torch.inf
    module = Regression(4)
    with pytest.raises(FloatingPointError, match="best earlier"):
        Training(module, Data.of(torch.ones(2000), x, y), RECIPE, Budget(steps=200), History()).run(
            0
        )
    assert module.weight.isfinite().all()


@pytest.mark.parametrize(
    "budget",
    [
        {"minutes": 1, "steps": 5},
        {"minutes": 0},
        {"epochs": -1},
        {"minutes": float("nan")},
        {"steps": "9"},
    ],
)
def test_bad_budgets(budget):
    with pytest.raises(ValueError, match=r"one budget|positive number"):
        Budget(**budget)


@pytest.fixture
def small_windows(monkeypatch):
    monkeypatch.setattr("lhcml.training.batches.WINDOW_BYTES", 10_000)


def test_a_large_sample_passes_through_a_small_window(small_windows):
    asked = []

    def columns(rows):
        asked.append(rows)
        return [rows, torch.zeros(len(rows), 3)]

    batches = Batches(Data(torch.ones(3200), columns), 32, torch.device("cpu"))
    steps = batches.each(seed=0, skip=0)
    seen = torch.cat([batches.window[0][next(steps)] for _ in range(80)])
    assert len(batches.window[0]) < 500
    assert len(seen.unique()) == 80 * 32
    assert not torch.isin(seen, batches.held_out[0]).any()
    assert max(map(len, asked)) < 500


@pytest.mark.parametrize("windows", [False, True])
def test_a_resumed_training_ends_like_an_unbroken_one(tmp_path, monkeypatch, request, windows):
    if windows:
        request.getfixturevalue("small_windows")
    monkeypatch.setattr("lhcml.training.loop.CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr("lhcml.training.loop.REPORT_SECONDS", 0)
    epochs = []

    def die(progress):
        if progress.epochs > 2.5:
            raise SystemExit

    unbroken, history = run(problem(), Budget(steps=120))
    with pytest.raises(SystemExit):
        run(problem(), Budget(steps=120), callback=die, checkpoints=tmp_path)
    note = {"callback": lambda progress: epochs.append(progress.epochs), "checkpoints": tmp_path}
    resumed, resumed_history = run(problem(), Budget(steps=120), **note)
    assert epochs[0] > 2.5
    assert torch.equal(resumed.weight, unbroken.weight)
    assert resumed_history.validation == history.validation
    epochs.clear()
    run(problem(noise=0.2), Budget(steps=120), **note)  # other events start afresh
    assert epochs[0] < 0.1
    assert len(list(tmp_path.iterdir())) == 2


def test_the_weights_of_rare_objects_do_not_diverge():
    """One event in thousands has a tenth jet, so its network goes many steps with no gradient."""
    model = lhcml.JetGPT().fit(lhcml.datasets.top_pairs()[:4000], steps=30, progress=False)
    assert max(model.history.training) < 45


def test_a_checkpoint_of_another_batch_size_is_not_resumed(mixed, tmp_path, monkeypatch):
    """As when a training moves from a CPU to a GPU: an epoch then has fewer steps."""

    def late(progress):
        if progress.spent > 0.7 and not progress.outcome:
            raise KeyboardInterrupt

    monkeypatch.setattr("lhcml.training.loop.CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr("lhcml.training.loop.REPORT_SECONDS", 0)
    options, start = {"epochs": 1, "checkpoints": tmp_path}, Batches.__init__
    assert lhcml.JetGPT().fit(mixed[:1500], progress=late, **options).outcome == "interrupted"

    def larger(self, *arguments):
        start(self, *arguments)
        self.size *= 4

    monkeypatch.setattr(Batches, "__init__", larger)
    resumed, fresh = (
        lhcml.JetGPT().fit(mixed[:1500], progress=False, **x) for x in (options, {"epochs": 1})
    )
    assert resumed.history.validation == fresh.history.validation

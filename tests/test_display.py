import sys

import awkward as ak
import numpy as np
import pytest

import lhcml


@pytest.fixture(scope="module")
def comparison(mixed, model):
    train, test = lhcml.split(mixed, test=0.5)
    samples = {"Train": train, r"_$\broken{ <b>$": model.sample(5000, seed=0, jets=[1, 2, 3])}
    return lhcml.compare(test, samples, observables={"$x^$": lambda e: ak.sum(e.jets.pt, axis=1)})


def test_the_plot_has_three_panels_and_true_ratios(comparison):
    top, ratio, deviation = comparison.plot("m_ll", jets=2, bins=10).axes
    test, train, _ = (
        h.values() / h.values(flow=True).sum()
        for h in comparison.select(2).histogram("m_ll", 10).values()
    )
    np.testing.assert_allclose(ratio.lines[1].get_ydata()[::2], train / test)
    assert len(top.lines) == 3
    assert deviation.get_ylabel() == "δ [%]"
    if "matplotlib.pyplot" in sys.modules:
        assert not sys.modules["matplotlib.pyplot"].get_fignums()


def test_users_text_stays_text(comparison, tmp_path):
    figure = comparison.plot("$x^$", log=True)
    assert figure.png().startswith(b"\x89PNG")
    assert len(figure.axes[0].get_legend().texts) == 3
    assert comparison.plot_classifier(comparison.others[1]).png().startswith(b"\x89PNG")
    assert "<b>" not in comparison._repr_html_()
    comparison.save_plots(tmp_path, ["$x^$"])
    assert [path.name for path in tmp_path.iterdir()] == ["_x__.png"]


def test_every_control_of_the_widget_redraws(comparison):
    widget = comparison.explore()
    pictures = {bytes(widget.picture.value)}
    for control, value in (
        (widget.observable, "pt_j3"),
        (widget.bins, 15),
        (widget.log_scale, True),
        (widget.jets, 3),
        (widget.jets, 1),
    ):
        control.value = value
        pictures.add(bytes(widget.picture.value))
    assert len(pictures) == 6
    assert widget.observable.value == "m_ll"  # one jet has no pt_j3
    assert widget.message.value == ""

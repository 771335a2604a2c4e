"""Running, keeping and showing studies."""

import gzip
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import awkward as ak
import numpy as np
import pandas as pd
import pytest

import lhcml
from lhcml.studies import catalogue, thesis
from lhcml.studies.data import StudyData
from lhcml.studies.design import Claim, Scale
from lhcml.studies.fits import Fit

pytestmark = pytest.mark.usefixtures("rough_estimates")


@pytest.fixture
def counted(monkeypatch):
    """A study of two quick fits, and the list of those carried out."""
    design, run_fit, done = thesis.ORDERINGS, Fit.run, []

    def two(*arguments):
        return [
            replace(fit, measures=("NLL",), observables="m_ll")
            for fit in design.fits(*arguments)[1:3]
        ]

    def counting(fit, *events):
        if len(done) == limit[0]:
            raise KeyboardInterrupt
        done.append(fit.rows[0].label)
        return run_fit(fit, *events)

    limit = [None]
    monkeypatch.setitem(catalogue.STUDIES, "orderings", replace(design, fits=two))
    monkeypatch.setattr(Fit, "run", counting)
    return done, limit


def run(events, folder, **options):
    options = {"scale": 600, "seeds": 1, "presets": ["thesis"]} | options
    with ThreadPoolExecutor(1) as executor:
        return lhcml.studies.run(
            "orderings",
            events,
            folder=folder,
            executor=executor,
            workers=1,
            progress=False,
            **options,
        )


def test_no_fit_is_repeated_and_none_is_stale(counted, three_jets, tmp_path):
    (done, limit), events = counted, three_jets[:400]
    limit[0] = 1
    with pytest.raises(KeyboardInterrupt):
        run(events, tmp_path)
    limit[0] = None
    study = run(events, tmp_path)
    assert done == ["fix1", "fix4"]
    pd.testing.assert_frame_equal(run(events, tmp_path).runs, study.runs)
    assert len(done) == 2
    for more, arguments in enumerate(({"seeds": 2}, {"scale": 700}), 1):
        run(events, tmp_path, **arguments)
        assert len(done) == 2 + 2 * more
    run(ak.with_field(events, 2 * events.weight, "weight"), tmp_path)
    assert len(done) == len(list(tmp_path.glob("v1/*.json.gz"))) == 8

    study.save(tmp_path / "study.json.gz")
    loaded = lhcml.studies.load(tmp_path / "study.json.gz")
    pd.testing.assert_frame_equal(loaded.table, study.table)
    with pytest.raises(ValueError, match="other events"):
        _ = loaded.data
    with pytest.raises(ValueError, match="no whole study"):
        lhcml.studies.load(next(tmp_path.glob("v1/*.json.gz")))


def test_bad_study_files_and_requests(three_jets, tmp_path):
    path = tmp_path / "study.json.gz"
    path.write_bytes(gzip.compress(json.dumps({"format": 99, "content": {}}).encode()))
    with pytest.raises(ValueError, match="upgrade lhcml"):
        lhcml.studies.load(path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match="truncated"):
        lhcml.studies.load(path)
    with pytest.raises(ValueError, match=r"no events with 1 jets, only with \[3\]"):
        lhcml.studies.run("joint", three_jets[:500], folder=tmp_path)
    with pytest.raises(ValueError, match="unknown study"):
        lhcml.studies.run("everything")
    with pytest.raises(ValueError, match="scale must be"):
        lhcml.studies.run("joint", scale="huge")


def test_the_thesis_scale_has_its_batch_and_epochs():
    data = StudyData({"events": lhcml.concatenate(lhcml.datasets.zjets(n)[:300] for n in range(6))})
    joint = thesis.JOINT.fits(data, Scale.of("thesis"), "thesis")
    assert [round(fit.epochs) for fit in joint] == [
        2200,
        500,
        1000,
        200,
        3600,
        1000,
        1430,
        2400,
        2000,
        1765,
        1579,
        1429,
        1304,
    ]
    assert {fit.model.preset.recipe.batch for fit in joint} == {1024}
    assert len(set(np.bincount(ak.num(data.events(joint[5].subset)[0].jets)))) == 1
    quick = thesis.JOINT.fits(data, Scale.of("quick"), "thesis")
    assert quick[4].epochs / quick[5].epochs == pytest.approx(3.6)


def test_equal_numbers_keep_each_multiplicitys_weight():
    events = lhcml.datasets.zjets([2, 5])
    equal = lhcml.studies.equal_numbers(events)
    assert np.bincount(ak.num(equal.jets)).tolist() == [0, 0, 14_500, 0, 0, 14_500]
    np.testing.assert_allclose(*(np.bincount(ak.num(x.jets), x.weight) for x in (equal, events)))


@pytest.mark.parametrize(
    ("first", "margin", "verdict"),
    [
        ([1.0, 1.1, 0.9], None, "yes"),
        ([3.0, 3.1, 2.9], None, "no"),
        ([1.0, 2.5, 2.0], None, "undecided"),
        ([2.1, 2.2, 2.15], 0.5, "yes"),
        ([1.0], None, "yes, on one seed"),
    ],
)
def test_verdicts(first, margin, verdict):
    runs = pd.DataFrame({"label": ["a"] * len(first) + ["b"] * 3, "x": [*first, 2.0, 2.1, 1.9]})
    assert Claim("", "x", "a", "b", margin).judge(runs)[1] == verdict


@pytest.mark.parametrize("name", catalogue.STUDIES)
def test_shipped_studies_are_whole_and_belong_to_the_shipped_events(name):
    study, design = lhcml.studies.shipped(name), catalogue.design_of(name)
    for preset in design.presets:
        planned = design.fits(study.data, Scale.of(study.scale), preset)
        assert study.labels(preset) == [row.label for fit in planned for row in fit.rows]
    assert set(study.table["seeds"]) == {int(study.command.split()[-1])}
    assert "not run" not in set(study.findings[design.presets[0], "reproduces"])


def test_the_order_widget_trains_stops_and_shows_errors():
    widget = lhcml.studies.shipped("orderings").explore()
    order, training = widget.order.value, widget.training
    assert "shipped" in widget.figures.value
    for text, message in (
        (order + ", pt_j1", "repeats pt_j1"),
        (order.rpartition(",")[0], "misses m_j3"),
    ):
        widget.order.value = text
        training.start.click()
        training.thread.join()
        assert message in training.message.value
    widget.order.value = order
    training.start.click()
    training.stop.click()
    training.thread.join()
    assert training.state.value == "Stopped early"
    assert widget.chosen.value[-1] == "#1: my order, stopped"
    assert "live" in widget.figures.value
    assert widget.study.results[-1]["history"]["step"][-1] < 100
    (live,) = widget.study.results[-1]["views"].values()
    stored = widget.study.references[widget.study.results[-1]["reference"]]
    assert len(live["counts"]["m_ll"]) == len(stored["m_ll"]["values"])  # it keeps their bins


def test_the_joint_widgets_explain_themselves():
    study = lhcml.studies.shipped("joint")
    widget = study.explore()
    assert "1304 epochs" in widget.fair.value
    widget.ticks[3].value = True
    assert widget.rows() == ["5 jets, fair", "3+4+5 jets, 1430 epochs"]
    widget.ticks[0].value = True
    assert "no result yet" in widget.fair.value
    rows = study.explore("rows")
    rows.chosen.value = ("3 jets, 500 epochs", "5 jets, fair")
    assert "share their test events" in rows.message.value


def test_the_scan_widget_offers_only_what_was_fitted():
    widget = lhcml.studies.shipped("vaes").explore()
    assert (len(widget.sliders["β"].options), len(widget.source.options)) == (8, 3)
    widget.preset.value, widget.sample.value = "default", "stop"
    widget.source.value = "learned density"
    assert widget.rows() == ["stop, β = 0.4, learned density", "stop, α = 0.5, learned density"]
    assert widget.message.value == ""

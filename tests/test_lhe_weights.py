"""LHE files sum to their cross sections, alone and together."""

import awkward as ak
import numpy as np
import pytest
from helpers import yield_of

import lhcml


@pytest.fixture
def lhe(tmp_path):
    def write(
        weights, strategy=-4, stated=(10,), codes=(13, -13), header="", processes=1, beam=6500
    ):
        number = len(list(tmp_path.iterdir()))
        lines = ["<LesHouchesEvents>", "<header>", header, "</header>", "<init>"]
        lines += [f"2212 2212 {beam} {beam} 0 0 0 0 {strategy} {len(stated)}"]
        lines += [f"{x} 0.01 1 {k}" for k, x in enumerate(stated, np.min(processes))] + ["</init>"]
        for k, (weight, process) in enumerate(np.broadcast(weights, processes)):
            lines += ["<event>", f"{len(codes)} {process} {weight} 91 0.008 0.12"]
            lines += [f"{code} 1 0 0 0 0 {30 + k} {number} 0 99 0 0 9" for code in codes]
            lines += ["</event>"]
        (tmp_path / f"{number}.lhe").write_text("\n".join([*lines, "</LesHouchesEvents>"]))
        return tmp_path / f"{number}.lhe"

    return write


@pytest.mark.parametrize(
    ("weights", "options", "expected"),
    [
        ([12, 12, -4, 24], {}, [3, 3, -1, 6]),
        ([12] * 4, {"stated": [-1]}, [3] * 4),
        ([1, 1, 1, -1], {"strategy": -3, "stated": [6, 4]}, [5, 5, 5, -5]),
        ([1, 3, 5], {"strategy": 2, "stated": [8, 1], "processes": [1, 1, 2]}, [2, 6, 1]),
        ([2, 6, 5], {"strategy": 1, "stated": [0, 0], "processes": [1, 1, 2]}, [1, 3, 5]),
        ([2.5] * 4, {}, [2.5] * 4),  # MadGraph's event_norm = sum
        ([1] * 4, {"stated": [80]}, [20] * 4),  # weights of ±1, though the strategy is 4
    ],
)
def test_weights_follow_the_strategy(lhe, weights, options, expected):
    path = lhe(weights, **options)
    for events in (lhcml.read(path), lhcml.concatenate(lhcml.iterate(path, step=1))):
        np.testing.assert_allclose(events.weight, expected)
        assert yield_of(events, luminosity=3) == pytest.approx(3 * sum(expected))


def test_runs_average_and_processes_add(lhe):
    runs = [lhe([10] * 6), lhe([2.5] * 4, strategy=3)]
    np.testing.assert_allclose(lhcml.read(runs).weight, [1] * 10)
    for other in (lhe([10] * 2, codes=(11, -11)), lhe([5] * 2, stated=[5], processes=7)):
        paths, expected = [runs[0], other, runs[1]], 10 + ak.sum(lhcml.read(other).weight)
        assert ak.sum(lhcml.read(paths).weight) == pytest.approx(expected)
        assert yield_of(lhcml.read(paths), luminosity=1) == pytest.approx(expected)
    assert yield_of(lhcml.concatenate(map(lhcml.read, runs)), luminosity=1) == pytest.approx(10)


@pytest.mark.parametrize(
    ("weight", "options", "doubt"),
    [
        (4, {}, "share final states"),
        (10, {"beam": 4000}, "beams differ"),
        (10, {"header": "50 = ptl\n7 = iseed"}, "settings differ"),
    ],
)
def test_files_that_do_not_tell_ask(lhe, weight, options, doubt):
    first = lhe([10] * 2, header="10 = ptl\n1 = iseed")
    assert len(lhcml.read([first, lhe([10] * 2, header="10 = ptl\n2 = iseed")])) == 4
    paths = [first, lhe([weight] * 2, stated=[weight], **options)]
    with pytest.raises(ValueError, match=f"{doubt}. Pass combine="):
        lhcml.read(paths)
    for combine, expected in (("add", 10 + weight), ("average", (10 + weight) / 2)):
        events = lhcml.read(paths, combine=combine)
        assert (ak.sum(events.weight), yield_of(events, luminosity=1)) == pytest.approx(
            [expected] * 2
        )


@pytest.mark.parametrize(
    "line", [" 1 = ickkw ! MLM", "3 = ickkw", " 20.0 = ktdurham", "15 = ptlund"]
)
def test_merged_samples_ask_for_their_cross_section(lhe, line):
    events = lhcml.read(lhe([10] * 2, header=line))
    with pytest.raises(ValueError, match=r"merged sample.*cross_section="):
        lhcml.normalise(events, luminosity=1)
    after_the_veto = lhcml.normalise(events, cross_section=4, luminosity=1)
    assert yield_of(after_the_veto, luminosity=2) == pytest.approx(8)
    unmerged = lhcml.read(lhe([10] * 2, header="0 = ickkw\n-1 = ktdurham"))
    assert yield_of(unmerged, luminosity=1) == pytest.approx(10)


@pytest.mark.parametrize(
    ("name", "cross_section", "merged"),
    [
        ("madgraph-2.2.1-Z-mlm.lhe.gz", 607.333 + 1078.597 + 2064.906, True),
        ("madgraph-2.2.1-Z-fxfx.lhe.gz", 5394.43 * (1 - 2 * 0.1852), True),
        ("powheg-box-v2-Z.lhe", 1223.55, False),
    ],
)
def test_real_files(samples, name, cross_section, merged):
    events = lhcml.read(samples / f"pylhe-testfile-{name}")
    assert ak.sum(events.weight) == pytest.approx(cross_section, rel=1e-5)
    if merged:
        with pytest.raises(ValueError, match="merged"):
            lhcml.normalise(events, luminosity=1)


def test_new_particles_are_missing_momentum_or_asked_about(lhe):
    assert lhcml.read(lhe([10], codes=(21, 1000022, 1000022))).met.pt.tolist() == [60]
    path = lhe([10], codes=(21, -9000006))
    with pytest.raises(ValueError, match=r"pass invisible=\[9000006\]"):
        lhcml.read(path)
    assert lhcml.read(path, invisible=[9000006]).met.pt[0] == pytest.approx(30, rel=0.01)
    with pytest.warns(UserWarning, match="events.others"):
        events = lhcml.read([path, lhe([10])], invisible=[])
    assert (events.met.pt.tolist(), events.others.pdgId.tolist()) == ([0, 0], [[-9000006], []])
    for name in ("all.root", "all.parquet"):
        lhcml.write(events, path.with_name(name))
        assert lhcml.read(path.with_name(name)).others.tolist() == events.others.tolist()

import gzip

import awkward as ak
import numpy as np
import pytest
from helpers import any_final_state, assert_same
from hypothesis import given, settings
from hypothesis import strategies as st

import lhcml

CSV = """1;ttbar;0.5;40000;1.5;b,50000,30000,0,1;m+,20000,20000,0,2;j,1.3e+05,5e4,0,-1;
2;ttbar;-1;0;0;
3;ttbar;1;1000;-2;e-,25000,25000,0,0;e+,1,2000,0.5,1;m-,9000,9000,0,3;g,7000,7000,0,3;
"""
LHE = """<LesHouchesEvents version="3.0">
<header><!-- an <event> in a comment --></header>
<init>
2212 2212 6500 6500 0 0 0 0 -4 1
</init>
<event npLO=" 1 ">
 6 1 -2.5D+00 91 0.0078 0.118
 21 -1 0 0 501 502 0 0 100 100 0 0 9
 23 2 1 2 0 0 0 0 0 91 91 0 9
 -13 1 3 3 0 0 3.0D+01 0 0 30 0 0 9
 -5 1 1 2 0 501 0 40 0 40.28 4.7 0 9
 12 1 1 2 0 0 3 0 5 5.83 0 0 9
 -14 1 1 2 0 0 0 4 0 4 0 0 9
#aMCatNLO 1 2
<rwgt><wgt id="1"> 3.0 </wgt></rwgt>
</event>
<event>
 1 1 1.5 91 0.0078 0.118
 11 1 0 0 0 0 0 20 0 20 0 0 9
</event>
</LesHouchesEvents>
text after the end
"""
SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n"),
    "title": lambda text: "Events of run 7\n" + text,
    "no last newline": str.rstrip,
}
SAVED_CSV = {
    "upper case": lambda text: text.upper().replace("TTBAR", "ttbar"),
    "header": lambda text: (
        "event ID; process ID; event weight; MET; METphi; obj1, E1, pt1, eta1, phi1\n" + text
    ),
    "spaces": lambda text: text.replace(";", "; ").replace(",", ", "),
    "spreadsheet": lambda text: "\n".join(
        ",".join(f'"{cell}"' for cell in line.split(";")) + ",,," for line in text.split("\n")
    ),
    "empty first column": lambda text: ";" + text.replace("\n", "\n;"),
    "tabs": lambda text: text.replace(";", "\t"),
}


@pytest.fixture
def read(tmp_path):
    def from_text(text, name):
        (tmp_path / name).write_bytes(
            gzip.compress(text.encode()) if name.endswith(".gz") else text.encode()
        )
        return lhcml.read(tmp_path / name)

    return from_text


def test_darkmachines_values(read):
    events = read(CSV, "a.csv")
    assert (events.jets.pt[0].tolist(), events.jets.btag[0].tolist()) == ([50, 30], [False, True])
    assert events.jets.mass[0].tolist() == pytest.approx([120, 40])
    assert (events.muons.charge.tolist(), events.electrons.charge.tolist()) == (
        [[1], [], [-1]],
        [[], [], [-1, 1]],
    )
    assert (events.photons.pt.tolist(), events.met.pt.tolist()) == ([[], [], [7]], [40, 0, 1])
    assert (events.weight.tolist(), events.event_id.tolist(), events.process[0]) == (
        [0.5, -1, 1],
        [1, 2, 3],
        "ttbar",
    )


def test_darkmachines_events_go_on_to_root(read, tmp_path):
    events = read(CSV, "a.csv")
    lhcml.write(events, tmp_path / "a.root")
    assert_same(lhcml.read(tmp_path / "a.root"), events)


def test_lhe_values(read):
    events = read(LHE, "a.lhe.gz")
    assert (events.muons[["pt", "charge"]].tolist(), events.electrons.charge.tolist()) == (
        [[{"pt": 30, "charge": 1}], []],
        [[], [-1]],
    )
    assert events.jets[["pt", "mass", "btag"]].tolist() == [
        [{"pt": 40, "mass": 4.7, "btag": True}],
        [],
    ]
    assert (events.met.pt.tolist(), events.weight.tolist()) == ([5, 0], [-1.25, 0.75])
    with pytest.warns(UserWarning, match="1 of PDG ID ±15"):
        events = read(LHE.replace(" 11 1", " 15 1"), "a.lhe")
    assert events.others[["pt", "pdgId"]].tolist() == [[], [{"pt": 20, "pdgId": 15}]]


@pytest.mark.parametrize(
    ("name", "how"),
    [*(("a.csv", how) for how in SAVED | SAVED_CSV), *(("a.lhe", how) for how in SAVED)],
)
def test_files_as_people_save_them(read, name, how):
    text = CSV if name == "a.csv" else LHE
    assert_same(read((SAVED | SAVED_CSV)[how](text), name), read(text, name))


@pytest.mark.parametrize(
    ("text", "name", "message"),
    [
        (CSV[:-10], "a.csv", "line 3: found 22 fields"),
        (CSV.replace("0.5;", "0,5;"), "a.csv", "line 1: .*decimals written with commas"),
        (CSV.replace("g,", "tau,"), "a.csv", "line 3: unknown object type 'tau'"),
        (CSV.replace("40000", "4O000"), "a.csv", "line 1: field 4, '4O000', is no finite number"),
        (CSV.replace("9000,0", "nan,0"), "a.csv", "line 3: .*no finite number"),
        (CSV + "4;a;1;1;1" + ";j,1,1,1,1" * 10_001, "a.csv", "line 4: .*at most 10,000"),
        (CSV + "x" * 2_000_000, "a.csv", "line 4 is longer than the limit"),
        ("1,11,45.2,0.5,1.0\n", "a.csv", "five fields and no object"),
        (CSV.replace("ttbar", "tt\0\0r"), "a.csv", "line 1: it is damaged"),
        (LHE.replace(" 11 1", " 11 0"), "a.lhe", "line 19: the status 0"),
        (LHE.replace(" 11 1", " 11 2"), "a.lhe", "line 18: the event has no final-state"),
        (LHE.replace(" -4 1", " -4"), "a.lhe", "line 4: <init> needs"),
        ("just words\n", "a.csv", "holds no line of the form"),
        (LHE[: LHE.index("</Les")], "a.lhe", "truncated"),
        (LHE.replace(" 6 1 -2.5", " 7 1 -2.5"), "a.lhe", "line 14: expected a particle"),
        (LHE.replace(" 6 1 -2.5", " 99999999 1 -2.5"), "a.lhe", "line 7: .*at most 10,000"),
        (
            '<!DOCTYPE x [<!ENTITY w "1.5">]>\n' + LHE.replace("1.5", "&w;"),
            "a.lhe",
            "line 19: expected an event's first line",
        ),
        (LHE + LHE, "a.lhe", "more events follow"),
        (CSV, "a.lhe", "no LHE file"),
    ],
    ids=lambda value: value[-12:],
)
def test_bad_text_names_the_file_line_and_cause(read, text, name, message):
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        read(text, name)


@given(size=st.integers(1, 20), seed=st.integers(0, 99))
def test_csv_round_trip(tmp_path_factory, size, seed):
    path, events = tmp_path_factory.mktemp("csv") / "a.csv", any_final_state(20, seed)[-size:]
    events["weight"] = np.random.default_rng(seed).normal(size=size)
    lhcml.write(events, path)
    assert_same(lhcml.read(path)[events.fields], events, 1e-9)


@settings(max_examples=200)
@given(
    position=st.integers(0, len(CSV)),
    removed=st.integers(0, 6),
    added=st.text(';,"\n\t.e-+019jb#\x00é_', max_size=4),
)
def test_mangled_csv_gives_finite_events_or_a_line_number(
    tmp_path_factory, position, removed, added
):
    path = tmp_path_factory.mktemp("csv") / "a.csv"
    path.write_text(CSV[:position] + added + CSV[position + removed :], encoding="utf-8")
    try:
        outcome = lhcml.read(path)
    except ValueError as error:
        outcome = str(error)
    if isinstance(outcome, str):
        assert ": line " in outcome
    else:
        assert len(outcome) == 3
        assert ak.all(np.isfinite(outcome.jets.mass))


def test_a_process_name_cannot_become_a_formula(read, tmp_path):
    events = read(CSV.replace("ttbar", "=1+1"), "a.csv")
    with pytest.raises(ValueError, match="would not stay text"):
        lhcml.write(events, tmp_path / "b.csv")

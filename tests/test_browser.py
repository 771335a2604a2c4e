"""The live loss curve and every widget, in JupyterLab and Chromium."""

import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright

pytestmark = pytest.mark.browser
TOKEN = "only-for-this-test"
CELL = """
import awkward as ak
import lhcml
from lhcml.studies import shipped

train, test = lhcml.split(lhcml.datasets.zjets([4, 5])[::5], test=0.3)
model = lhcml.JetGPT(bayesian=True).fit(train, steps=60)
tops = lhcml.datasets.top_pairs()[:3000]
table = lhcml.resonance_table(lhcml.datasets.resonances()[::30])
classifiers = lhcml.studies.compare_classifiers(table, ["logistic", "bdt"], workers=1)
generated = lhcml.TwoFoldGPT().fit(tops, steps=10, progress=False).sample(3000)
samples = {"Train": train, "JetGPT": model.sample(8000, replicas=4)}
tagged = ak.with_field(tops, ak.where(tops.met.phi > 1, -999, tops.met.pt), "$x^_<b>$")
tagged["<img src=x>"], tagged["pdgId"] = ["text"] * len(tops), 211 ** ak.num(tops.muons)
widgets = {
    "fields": lhcml.compare(tagged[::2], tagged[1::2]).explore(),
    "comparison": lhcml.compare(test, samples).explore(),
    "orders": shipped("orderings").explore(),
    "rows": shipped("permutrain").explore(),
    "epochs": shipped("permutrain").explore("epochs"),
    "supporting": shipped("joint").explore(),
    "curves": classifiers.explore(),
    "threshold": classifiers.explore("threshold"),
    "retrain": classifiers.explore("retrain"),
    "scans": shipped("vaes").explore(),
    "latent": lhcml.BetaVAE().fit(tops, steps=10, progress=False).explore(tops),
    "tops": lhcml.compare(tops, generated).explore(),
}
for name, widget in widgets.items():
    display(widget.add_class(f"test-{name}"))
"""
WAIT = 120_000  # ms


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    tmp_path = tmp_path_factory.mktemp("lab")
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(
        nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(CELL)], metadata=kernel),
        tmp_path / "widget.ipynb",
    )
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    # Without these, JupyterLab asks the internet for news, updates and extensions.
    (tmp_path / "jupyter_lab_config.py").write_text(
        "c.LabApp.news_url = None\nc.LabApp.extension_manager = 'readonly'\n"
        "c.LabApp.check_for_updates_class = 'jupyterlab.NeverCheckForUpdate'\n"
    )
    environment = {**os.environ, "JUPYTER_TOKEN": TOKEN, "JUPYTER_CONFIG_DIR": str(tmp_path)}
    command = [
        Path(sys.executable).with_name("lhcml"),
        "lab",
        tmp_path,
        "--port",
        str(port),
        "--no-browser",
    ]
    with subprocess.Popen(command, env=environment) as server:
        try:
            for _ in range(120):
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.5)
            yield f"http://127.0.0.1:{port}/lab/tree/widget.ipynb?token={TOKEN}"
        finally:
            server.terminate()


@pytest.fixture(scope="module")
def page(lab):
    with sync_playwright() as playwright:
        chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
        page = playwright.chromium.launch(executable_path=chromium).new_page(
            viewport={"width": 1500, "height": 1300}
        )
        page.goto(lab)
        page.get_by_text("| Idle").wait_for(timeout=WAIT)
        page.locator(".jp-CodeCell .cm-content").first.click()
        page.keyboard.press("Control+Enter")
        page.locator(".test-tops img.widget-image").wait_for(timeout=3 * WAIT)
        page.add_style_tag(content=".Toastify { display: none }")  # notices would cover widgets
        yield page


def choose(label, *options):
    return lambda widget: widget.get_by_label(label, exact=True).select_option(label=list(options))


def tick(label):
    return lambda widget: widget.get_by_label(label).click()


def slide(label):
    return lambda widget: (
        widget.locator(".widget-slider", has_text=label)
        .first.locator(".noUi-handle")
        .press("ArrowRight")
    )


def click(name):
    return lambda widget: widget.get_by_role("button", name=name).click()


def train_briefly(widget):
    readout = widget.locator(".widget-slider", has_text="Budget").locator(".widget-readout")
    readout.fill("5")
    readout.press("Enter")
    click("Train")(widget)


ACTIONS = {
    "fields": [choose("Observable", "pdgId"), choose("Observable", "$x^_<b>$")],
    "comparison": [
        choose("Observable", "dr_j1_j2"),
        choose("Jets", "5"),
        slide("Bins"),
        tick("Log scale"),
    ],
    "orders": [
        choose("Rows", "fix0", "fix4"),
        choose("Observable", "m_ll"),
        train_briefly,
        choose("Preset", "default"),
    ],
    "rows": [choose("Rows", "fix0", "pool of 4!"), choose("Observable", "training loss")],
    "epochs": [slide("Epoch"), slide("Epoch")],
    "supporting": [tick("Add 3-jet events"), tick("Add 1-jet events"), train_briefly],
    "curves": [choose("Mass", "1000 GeV"), choose("Methods", "bdt"), choose("Show", "scores")],
    "threshold": [slide("Threshold"), choose("Mass", "750 GeV"), choose("Method", "bdt")],
    "retrain": [click("Retrain")],
    "scans": [
        slide("β"),
        slide("α"),
        tick("unit Gaussian"),
        choose("Object", "photon"),
        choose("Preset", "default"),
        choose("Events", "stop"),
    ],
    "latent": [slide("Across"), choose("Drawn from", "unit Gaussian")],
    "tops": [choose("Observable", "m_role_1_2")],
}


@pytest.mark.parametrize("name", ACTIONS)
def test_each_control_changes_the_one_picture(page, name, tmp_path):
    widget = page.locator(f".test-{name}")
    pictures = widget.locator("img.widget-image")
    number, picture = pictures.count(), pictures.last
    for action in ACTIONS[name]:
        before = picture.get_attribute("src")
        action(widget)
        expect(picture).not_to_have_attribute(
            "src", before, timeout=WAIT if action is train_briefly else 20_000
        )
        expect(pictures).to_have_count(number)
    expect(widget.locator('span[style*="#c00"]')).to_have_count(0)
    widget.screenshot(path=Path(os.environ.get("SCREENSHOTS", tmp_path), f"{name}.png"))


def test_a_field_that_is_not_judged_is_named_as_text(page):
    expect(page.locator(".test-fields").get_by_text("<img src=x> (it is text)")).to_be_visible()


def test_the_loss_curve_is_drawn_in_place(page):
    expect(page.locator(".jp-RenderedImage img")).to_have_count(1)


def test_a_bad_order_is_explained_and_a_training_can_be_stopped(page):
    widget = page.locator(".test-orders")
    box = widget.get_by_label("Order", exact=True)
    order = box.input_value()
    box.fill("pt_j1, pt_j1")
    click("Train")(widget)
    expect(widget.get_by_text("the order repeats pt_j1")).to_be_visible(timeout=WAIT)
    box.fill(order)
    readout = widget.locator(".widget-slider", has_text="Budget").locator(".widget-readout")
    readout.fill("300")
    readout.press("Enter")
    curve = widget.locator("img.widget-image").first
    before = curve.get_attribute("src")
    click("Train")(widget)
    expect(curve).not_to_have_attribute("src", before, timeout=WAIT)
    click("Stop")(widget)
    expect(widget.get_by_text("Stopped early")).to_be_visible(timeout=WAIT)
    expect(widget.locator("th", has_text="stopped")).to_have_count(1)

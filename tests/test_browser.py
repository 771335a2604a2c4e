"""The live loss curve and the comparison widget, in JupyterLab and Chromium."""

import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest

pytestmark = pytest.mark.browser
TOKEN = "only-for-this-test"
CELL = """
import lhcml
train, test = lhcml.split(lhcml.datasets.zjets([4, 5]), test=0.3)
model = lhcml.JetGPT().fit(train, steps=250)
lhcml.compare(test, {"Train": train, "JetGPT": model.sample(30_000, seed=0)}).explore()
"""


@pytest.fixture
def lab(tmp_path):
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


def test_each_control_changes_the_one_picture(lab, tmp_path):
    from playwright.sync_api import expect, sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=os.environ.get("CHROMIUM") or shutil.which("chromium")
        )
        page = browser.new_page(viewport={"width": 1400, "height": 1400})
        page.goto(lab)
        page.get_by_text("| Idle").wait_for(timeout=120_000)
        page.locator(".jp-CodeCell .cm-content").first.click()
        page.keyboard.press("Control+Enter")
        picture = page.locator("img.widget-image")
        picture.wait_for(timeout=240_000)
        expect(page.locator(".jp-RenderedImage img")).to_have_count(
            1
        )  # the loss curve, drawn in place

        def type_bins():
            page.locator(".widget-readout").fill("20")
            page.keyboard.press("Enter")

        for action in (
            lambda: page.get_by_label("Observable").select_option("dr_j1_j2"),
            lambda: page.get_by_label("Jets", exact=True).select_option("5"),
            type_bins,
            lambda: page.get_by_label("Log scale").check(),
        ):
            before = picture.get_attribute("src")
            action()
            expect(picture).not_to_have_attribute("src", before, timeout=20_000)
            expect(picture).to_have_count(1)
        page.screenshot(path=tmp_path / "widget.png")

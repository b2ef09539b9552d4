"""A real Jupyter server and a headless Chromium, which reach nothing but each other."""

import contextlib
import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

from jupyter_client import BlockingKernelClient
from playwright.sync_api import expect, sync_playwright

from tests import support

ROOT = Path(__file__).parents[2]
PATIENCE = 180  # seconds, on a machine that runs other tests too


def environment(folder):
    """With none of the user's own settings, kernels or history."""
    places = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    return {name: str(folder / name.lower()) for name in places} | {"PYTHONPATH": str(ROOT)}


@contextlib.contextmanager
def browser(**options):
    """A page. Asking for anything from another machine fails the test."""
    support.require("chromium")
    expect.set_options(timeout=PATIENCE * 1000)
    refused = []

    def is_remote(url):
        return urlsplit(url).hostname not in (None, "127.0.0.1")

    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = chromium.new_page(**{"viewport": {"width": 1280, "height": 960}} | options)
        page.set_default_timeout(PATIENCE * 1000)
        page.route(is_remote, lambda route: (refused.append(route.request.url), route.abort()))
        yield page
        chromium.close()
    assert not refused


@contextlib.contextmanager
def lab(folder):
    """JupyterLab on a free port of the loopback interface. It gives the URL of each file."""
    token = secrets.token_hex()
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root"]
    command += ["--ip=127.0.0.1", "--port=0", f"--IdentityProvider.token={token}"]
    command += ["--LabApp.extension_manager=readonly"]
    settings = folder / "jupyter_config_dir/lab/user-settings/@jupyterlab/apputils-extension"
    settings.mkdir(parents=True)
    offline = {"fetchNews": "false", "checkForUpdates": False}
    (settings / "notification.jupyterlab-settings").write_text(json.dumps(offline))
    with (log := folder / "server.log").open("w") as output:
        variables = os.environ | environment(folder)
        server = subprocess.Popen(command, cwd=folder, env=variables, stderr=output)
    try:
        deadline = time.monotonic() + PATIENCE
        while not list(folder.glob("jupyter_runtime_dir/jpserver-*-open.html")):
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.1)
        (about,) = folder.glob("jupyter_runtime_dir/jpserver-*.json")
        port = json.loads(about.read_text())["port"]
        yield lambda name: f"http://127.0.0.1:{port}/doc/tree/{name}?token={token}"
    finally:
        server.terminate()
        server.wait(PATIENCE)


def run_first_cell(page, url):
    page.goto(url)
    expect(page.get_by_text("(ipykernel) | Idle")).to_be_visible()
    page.locator(".jp-Cell .jp-InputPrompt").first.click()
    page.keyboard.press("Control+Enter")


def evaluated(folder, expression):
    """The repr of an expression in the notebook's kernel, asked without the browser."""
    (connection,) = folder.glob("jupyter_runtime_dir/kernel-*.json")
    client = BlockingKernelClient(connection_file=str(connection))
    client.load_connection_file()
    client.start_channels(hb=False)
    try:
        asked = {"value": expression}
        reply = client.execute("", user_expressions=asked, reply=True, timeout=PATIENCE)
    finally:
        client.stop_channels()
    answer = reply["content"]["user_expressions"]["value"]
    assert answer["status"] == "ok", answer
    return answer["data"]["text/plain"]

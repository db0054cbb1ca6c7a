"""The console's main job in a stock Firefox, over WebDriver BiDi, since Playwright needs a build of its own."""

import itertools
import json
import re
import shutil

import pytest
from websockets.sync.client import connect

from tests.support.site import wait_until

PROGRAM = shutil.which("firefox-esr") or shutil.which("firefox")
pytestmark = pytest.mark.skipif(not PROGRAM, reason="needs Firefox")


class Firefox:
    def __init__(self, socket):
        self.socket, self.serial, self.errors = socket, itertools.count(), []
        self.send("session.new", capabilities={})
        self.send("session.subscribe", events=["log.entryAdded"])
        self.tab = self.send("browsingContext.create", type="tab")["context"]

    def send(self, method, **params):
        self.socket.send(json.dumps({"id": (asked := next(self.serial)), "method": method, "params": params}))
        while (message := json.loads(self.socket.recv(timeout=90))).get("id") != asked:
            if message["params"]["level"] == "error":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def value(self, script):
        found = self.send("script.evaluate", expression=script, target={"context": self.tab}, awaitPromise=True)
        return found["result"]

    def texts(self, selector):
        found = self.value(f"[...document.querySelectorAll({json.dumps(selector)})].map((each) => each.textContent)")
        return [each["value"] for each in found["value"]]

    def click(self, selector):
        wait_until(lambda: self.texts(selector))
        element = self.value(f"(it = document.querySelector({json.dumps(selector)})).scrollIntoView(), it")
        origin = {"type": "element", "element": {"sharedId": element["sharedId"]}}
        move = {"type": "pointerMove", "x": 0, "y": 0, "origin": origin}
        self.act("pointer", [move, {"type": "pointerDown", "button": 0}, {"type": "pointerUp", "button": 0}])

    def type(self, text):
        self.act("key", [{"type": kind, "value": key} for key in text for kind in ("keyDown", "keyUp")])

    def act(self, device, actions):
        self.send(
            "input.performActions", context=self.tab, actions=[{"type": device, "id": device, "actions": actions}]
        )


@pytest.fixture
def firefox(live, tmp_path):
    options = ("--headless", "--no-remote", "--profile", str(tmp_path), "--remote-debugging-port", "0")
    process = live.start(PROGRAM, *options, HOME=str(tmp_path))
    try:
        live.ready(process, lambda: "BiDi listening" in process.log.read_text())
        with connect(re.search(r"ws://\S+", process.log.read_text())[0] + "/session", proxy=None) as socket:
            yield Firefox(socket)
    finally:
        live.kill(process)


def test_a_workup_is_submitted_watched_to_its_end_and_read(live, firefox):
    firefox.send("browsingContext.navigate", context=firefox.tab, url=live.url, wait="complete")
    firefox.click("textarea[aria-label=Case]")
    firefox.type("A cough.")
    firefox.click("button.primary")
    wait_until(lambda: firefox.texts(".heading .pill") == ["Succeeded"])

    workup = live.read({"id": firefox.value("location.hash")["value"].rpartition("/")[2], "jobs": []})
    history = workup["jobs"][0]["result"]["json"]
    assert firefox.texts(".stage .pill") == ["Succeeded"] * 4
    assert firefox.texts(".case") == ["A cough."]
    assert firefox.texts(".stage dd")[0].removesuffix("Cut here") == history["complaint"]
    firefox.click(".stage .segments button:nth-child(2)")
    assert json.loads(wait_until(lambda: firefox.texts(".stage pre"))[0]) == history
    assert not firefox.errors

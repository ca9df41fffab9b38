"""Chromium and Firefox as Debian ships them, behind one protocol: WebDriver BiDi.

Playwright drives only its own build of Firefox.
"""

import itertools
import json
import os
import re
import shutil
import signal
import subprocess
import threading
from contextlib import contextmanager

from tests.browser import chromium_path

PATIENCE = 120  # seconds; only a failing test waits this long
# Neither browser can look up a name, so neither reaches anything but loopback.
CHROMIUM_ARGUMENTS = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage"]
CHROMIUM_ARGUMENTS += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "dom.ipc.processPrelaunch.enabled": False,
    "fission.autostart": False,
    "layout.frame_rate": 10,
    "browser.download.alwaysOpenPanel": False,
    "ui.prefersReducedMotion": 1,
    "ui.caretBlinkTime": 0,
    "browser.cache.disk.enable": False,
    "places.history.enabled": False,
    "browser.ml.enable": False,
    "toolkit.telemetry.unified": False,
}


class Session:
    """Sends commands one at a time, and collects the events that arrive meanwhile."""

    def __init__(self, socket):
        self._socket, self._numbers = socket, itertools.count()
        self.events = []

    def send(self, method, **params):
        number = next(self._numbers)
        self._socket.send(json.dumps({"id": number, "method": method, "params": params}))
        while (message := self._receive()).get("id") != number:
            pass
        assert message["type"] == "success", f"{method}: {message['error']}: {message['message']}"
        return message["result"]

    def take(self, method):
        """The events of this kind so far, which are then forgotten."""
        taken = [event["params"] for event in self.events if event["method"] == method]
        self.events = [event for event in self.events if event["method"] != method]
        return taken

    def wait_for(self, method):
        while not (taken := self.take(method)):
            self._receive()
        return taken[-1]

    def _receive(self):
        message = json.loads(self._socket.recv(2 * PATIENCE))
        if message["type"] == "event":
            self.events.append(message)
        return message


@contextmanager
def browser_session(name, folder):
    """`name` is chromium or firefox. The browser keeps its profile in `folder`."""
    from websockets.sync.client import connect

    command, announcement, capabilities = {"chromium": _chromium, "firefox": _firefox}[name](folder)
    with (
        _listening(command, announcement, folder) as port,
        connect(
            f"ws://127.0.0.1:{port}/session",
            max_size=None,
            proxy=None,
            ping_interval=None,
            open_timeout=PATIENCE,
        ) as socket,
    ):
        session = Session(socket)
        session.send("session.new", capabilities={"alwaysMatch": capabilities})
        yield session
        session.send("browser.close")


def _chromium(folder):
    options = {"binary": chromium_path(), "args": [*CHROMIUM_ARGUMENTS, f"--user-data-dir={folder}"]}
    command = [_program("CFGX_CHROMEDRIVER", "chromedriver"), "--port=0"]
    return command, r"started successfully on port (\d+)", {"goog:chromeOptions": options}


def _firefox(folder):
    lines = (
        f"user_pref({json.dumps(key)}, {json.dumps(value)});\n" for key, value in FIREFOX_PREFERENCES.items()
    )
    (folder / "user.js").write_text("".join(lines))
    program = _program("CFGX_FIREFOX", "firefox-esr", "firefox")
    command = [program, "--headless", "--no-remote", "--profile", str(folder), "--remote-debugging-port=0"]
    return [*command, "about:blank"], r"BiDi listening on ws://127.0.0.1:(\d+)", {}


def _program(variable, *names):
    path = os.environ.get(variable) or next(filter(None, map(shutil.which, names)), None)
    assert path, f"these tests need {names[0]} on PATH, or its path in {variable}"
    return path


@contextmanager
def _listening(command, announcement, home):
    """Starts the program, and gives the port that it announces."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "errors": "replace"}
    with subprocess.Popen(command, env=os.environ | {"HOME": str(home)}, process_group=0, **pipes) as process:
        try:
            said = ""
            while not (found := re.search(announcement, said)):
                line = process.stdout.readline()
                assert line, f"{command[0]} did not start:\n{said}"
                said += line
            threading.Thread(target=process.stdout.read, daemon=True).start()  # a full pipe would stop it
            yield found[1]
        finally:
            os.killpg(process.pid, signal.SIGKILL)

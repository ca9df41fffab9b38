"""What a user does on the page, with the browser's real mouse, keys and clipboard."""

import base64
import json
import time
from pathlib import Path

from tests.service.webdriver import PATIENCE

CONTROL, ENTER, DOWN = "\ue009", "\ue007", "\ue015"
DESKTOP, PHONE = (1000, 600), (360, 740)
_HELPERS = """
const all = (selector) => [...document.querySelectorAll(selector)];
const one = (selector) => document.querySelector(selector);
const text = (selector) => one(selector)?.innerText ?? "";
const find = (selector, label) =>
  all(selector).find((node) => node.checkVisibility() && !node.disabled && node.textContent.includes(label));
const until = async (condition, complaint) => {
  const end = Date.now() + PATIENCE * 1000;
  while (!condition()) {
    await new Promise((go) => setTimeout(go, 40));
    if (Date.now() > end) throw new Error(`${complaint}; the page says: ${text("#verdict")}`);
  }
  return condition();
};
""".replace("PATIENCE", str(PATIENCE))
# No protocol of both browsers can drag from the desktop, so the event is made here, with entries for folders.
_DROP = """
const entry = (name, content) => Array.isArray(content)
  ? { name, isFile: true, file: (give) => give(new File([new Uint8Array(content)], name)) }
  : { name, isDirectory: true, createReader() {
      const left = Object.entries(content).map((child) => entry(...child));
      return { readEntries: (give) => give(left.splice(0, 2)) };
    } };
const items = Object.entries(args[0]).map(([name, content]) => ({
  kind: "file",
  webkitGetAsEntry: () => entry(name, content),
  getAsFile: () => new File([new Uint8Array(content)], name),
}));
const event = new Event("drop", { bubbles: true, cancelable: true });
one(args[1]).dispatchEvent(Object.assign(event, { dataTransfer: { types: ["Files"], items } }));
"""
# Each change of the page's state sets the class of its status.
_NEXT_CHANGE = """
window.changed = new Promise((done) =>
  new MutationObserver(done).observe(one("#status"), { attributes: true }));
"""


class User:
    def __init__(self, session, downloads):
        self.session = session
        self.context = session.send("browsingContext.getTree")["contexts"][0]["context"]
        events = ["log.entryAdded", "browsingContext.downloadEnd"]
        session.send("session.subscribe", events=events)
        behavior = {"type": "allowed", "destinationFolder": str(downloads)}
        session.send("browser.setDownloadBehavior", downloadBehavior=behavior)
        self.resize(DESKTOP)

    def _send(self, method, **params):
        return self.session.send(method, context=self.context, **params)

    def _call(self, body, args):
        answer = self.session.send(
            "script.callFunction",
            functionDeclaration=f"async (json) => {{ const args = JSON.parse(json); {_HELPERS} {body} }}",
            arguments=[{"type": "string", "value": json.dumps(args)}],
            target={"context": self.context},
            awaitPromise=True,
        )
        assert answer["type"] == "success", answer["exceptionDetails"]["text"]
        return answer["result"]

    def ask(self, expression, *args):
        """The value of JavaScript that may use `args` and the helpers above."""
        return json.loads(
            self._call(f"return JSON.stringify((await ({expression})) ?? null);", args)["value"]
        )

    def _node(self, selector, label=""):
        body = """const node = await until(() => find(...args), `nothing is ${args}`);
            node.scrollIntoView({ block: "center" });
            return node;"""
        return {"sharedId": self._call(body, [selector, label])["sharedId"]}

    def faults(self):
        """Uncaught errors, and attempts to reach another host, which the page's policy refuses."""
        entries = self.session.take("log.entryAdded")
        return [each["text"] for each in entries if each["type"] == "javascript"] + self.ask(
            "window.refused ?? []"
        )

    def resize(self, size):
        self._send("browsingContext.setViewport", viewport={"width": size[0], "height": size[1]})

    def visit(self, url):
        self._send("browsingContext.navigate", url=url, wait="complete")

    def arrive(self, url):
        """Opens the page with no work in it."""
        if self.ask("location.href.startsWith(args[0])", url):
            self.ask("sessionStorage.clear()")
        self.visit(f"{url}/")
        self.wait_for_page()

    def wait_for_page(self):
        self._node("#examples button")
        self._call("onsecuritypolicyviolation = (event) => (window.refused = [event.blockedURI]);", [])

    def reload(self):
        self._send("browsingContext.reload", wait="complete")
        self.wait_for_page()

    def go_back(self):
        left = self._address()
        self._send("browsingContext.traverseHistory", delta=-1)
        end = time.monotonic() + PATIENCE
        # A page that comes from the browser's cache sends no load event.
        while self._address() == left or not self._runs_at(self._address()):
            assert time.monotonic() < end
        self.wait_for_page()

    def _runs_at(self, address):
        """The address changes before the old document is gone, and a script that is sent then is lost."""
        try:
            return self.ask("location.href") == address
        except AssertionError:
            return False

    def _address(self):
        return self.session.send("browsingContext.getTree", root=self.context)["contexts"][0]["url"]

    def click(self, selector, label=""):
        origin = {"type": "element", "element": self._node(selector, label)}
        steps = [{"type": "pointerMove", "x": 0, "y": 0, "origin": origin}]
        steps += [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        self._send("input.performActions", actions=[{"type": "pointer", "id": "mouse", "actions": steps}])

    def press(self, *chords):
        """The keys of each string are held down together."""
        steps = []
        for chord in chords:
            steps += [{"type": "keyDown", "value": key} for key in chord]
            steps += [{"type": "keyUp", "value": key} for key in reversed(chord)]
        self._send("input.performActions", actions=[{"type": "key", "id": "keys", "actions": steps}])

    def focus(self, selector):
        self.ask(
            "until(() => find(args[0], ''), `nothing is ${args[0]}`).then((node) => node.focus())", selector
        )

    def type(self, selector, text):
        """In place of the field's text."""
        self.focus(selector)
        self.press(CONTROL + "a", *text)

    def retype(self, old, new):
        """Selects a part of the source, and types over it."""
        self.focus("#source")
        at = self.value("#source").index(old)
        self.ask("one('#source').setSelectionRange(...args)", at, at + len(old))
        self.press(*new)

    def paste(self, text, selector="#source"):
        """Over the whole text."""
        self._call(
            """const area = document.createElement("textarea");
            document.body.append(Object.assign(area, { id: "copied", value: args[0] }));
            area.focus();
            area.select();""",
            [text],
        )
        self.press(CONTROL + "c")
        self.ask("one('#copied').remove()")
        self.focus(selector)
        self.press(CONTROL + "a", CONTROL + "v")
        self.ask("until(() => one(args[0]).value === args[1], 'the text was not pasted')", selector, text)

    def choose(self, selector, value):
        self._node(selector)
        self._call(
            """const menu = Object.assign(one(args[0]), { value: args[1] });
            for (const kind of ["input", "change"]) menu.dispatchEvent(new Event(kind));""",
            [selector, value],
        )

    def drop(self, files, onto="#source"):
        """A dict among `files` is a folder."""

        def tree(content):
            if isinstance(content, dict):
                return {name: tree(each) for name, each in content.items()}
            return list(content.encode() if isinstance(content, str) else content)

        self._call(f"{_NEXT_CHANGE} {_DROP} await changed;", [tree(files), onto])

    def pick(self, *paths, selector="#picker"):
        node = self._call(f"{_NEXT_CHANGE} return one(args[0]);", [selector])
        self._send("input.setFiles", element={"sharedId": node["sharedId"]}, files=list(map(str, paths)))
        self.ask("changed.then(() => null)")

    def download(self, selector):
        self.click(selector)
        return Path(self.session.wait_for("browsingContext.downloadEnd")["filepath"])

    def text(self, selector):
        return self.ask("text(args[0])", selector)

    def texts(self, selector):
        return self.ask("all(args[0]).map((node) => node.textContent)", selector)

    def value(self, selector):
        return self.ask("one(args[0]).value", selector)

    def wait_for_text(self, selector, wanted):
        self.ask(
            "until(() => text(args[0]).includes(args[1]), `${args[0]} lacks ${args[1]}`)", selector, wanted
        )

    def verdict(self):
        """The status, once no request is under way."""
        self.ask("until(() => !text('#status').endsWith('…'), 'there is no answer')")
        return self.text("#status")

    def run(self):
        self.click("#run")
        return self.verdict()

    def screenshot(self, path):
        shot = self._send("browsingContext.captureScreenshot", origin="document")
        Path(path).write_bytes(base64.b64decode(shot["data"]))

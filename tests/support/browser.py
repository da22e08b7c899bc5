"""Headless Chromium, driven by the DevTools protocol over a pipe, so that no port is opened."""

import base64
import json
import os
import select
import shutil
import subprocess

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = (
    "--headless --remote-debugging-pipe --disable-gpu --disable-quic --no-first-run --disable-sync "
    "--disable-background-networking --disable-component-update --hide-scrollbars"
)
PATIENCE = 120  # seconds
TWO_FRAMES = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"


class Browser:
    def __init__(self, profile):
        # Chromium reads commands from descriptor 3, and answers on 4.
        shell = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh"]
        command = [*shell, CHROMIUM, *FLAGS.split(), f"--user-data-dir={profile}"]
        command += ["--no-sandbox"] * (os.geteuid() == 0)  # it refuses to start as root otherwise
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen(command, bufsize=0, **pipes)
        self._unread, self._sent, self._session, self._events = b"", 0, {}, []
        tab = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **tab)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def close(self):
        self._process.terminate()
        self._process.communicate(timeout=PATIENCE)

    def call(self, method, **params):
        self._sent += 1
        request = {"id": self._sent, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        while (reply := self._receive()).get("id") != self._sent:
            pass
        assert "error" not in reply, reply
        return reply["result"]

    def open(self, path, width=1200, height=800, scheme="light"):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.call("Emulation.setEmulatedMedia", features=features)
        self._events.clear()
        assert "errorText" not in self.call("Page.navigate", url=path.resolve().as_uri())
        while not self._of("Page.loadEventFired"):
            self._receive()

    def js(self, expression):
        """Its value, once any promise is kept. DevTools is not bound by the page's own policy."""
        options = {"awaitPromise": True, "returnByValue": True}
        reply = self.call("Runtime.evaluate", expression=expression, **options)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def click(self, selector, share=0.5):
        """With the mouse, at that share of the element's width."""
        place = self._place(selector, share)
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **place)

    def press(self, *keys):
        codes = {"Tab": 9, "ArrowLeft": 37, "ArrowUp": 38, "ArrowRight": 39, "ArrowDown": 40}
        for key in keys:
            for kind in ("rawKeyDown", "keyUp"):
                options = {"key": key, "windowsVirtualKeyCode": codes[key]}
                self.call("Input.dispatchKeyEvent", type=kind, **options)

    def swipe(self, selector, right, down):
        """With a finger, from the middle of the element by so many pixels. With none, it taps."""
        place = self._place(selector, 0.5)
        self.call("Emulation.setTouchEmulationEnabled", enabled=True)
        self.call("Input.dispatchTouchEvent", type="touchStart", touchPoints=[place])
        for share in (0.05, 0.1, 0.3, 0.6, 1) if right or down else ():
            point = {"x": place["x"] + share * right, "y": place["y"] + share * down}
            self.call("Input.dispatchTouchEvent", type="touchMove", touchPoints=[point])
        self.call("Input.dispatchTouchEvent", type="touchEnd", touchPoints=[])
        self.call("Emulation.setTouchEmulationEnabled", enabled=False)

    def wheel(self, selector, down):
        place = self._place(selector, 0.5)
        self.call("Input.dispatchMouseEvent", type="mouseWheel", deltaX=0, deltaY=down, **place)

    def _place(self, selector, share):
        element = f"document.querySelector({selector!r})"
        self.js(f"{element}.scrollIntoView({{block: 'center'}})")
        self.js(TWO_FRAMES)
        box = self.js(f"{element}.getBoundingClientRect().toJSON()")
        return {"x": box["x"] + share * box["width"], "y": box["y"] + box["height"] / 2}

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])

    @property
    def complaints(self):
        """Since the page was opened: script errors, bad SVG, and what its policy had to block."""
        self.js("0")
        return self._of("Runtime.exceptionThrown") + self._of("Log.entryAdded")

    @property
    def requests(self):
        return [event["request"]["url"] for event in self._of("Network.requestWillBeSent")]

    def _of(self, method):
        return [event["params"] for event in self._events if event.get("method") == method]

    def _receive(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], PATIENCE)[0], "Chromium is silent"
            chunk = self._process.stdout.read(1 << 20)
            assert chunk, "Chromium has ended"
            self._unread += chunk
        text, self._unread = self._unread.split(b"\0", 1)
        self._events.append(json.loads(text))
        return self._events[-1]

"""The same few actions in Chromium and in Firefox.

Playwright drives Chromium. It cannot open a page in Debian's Firefox, so Marionette drives that.
"""

import base64
import json
import subprocess

#: Firefox reads local files only, and asks nothing of the network.
OFFLINE = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "dom.push.connection.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "app.normandy.enabled": False,
    "browser.region.network.url": "",
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
}
NEXT_FRAMES = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"


class Tab:
    def open(self, folder, address="", width=1366, height=768):
        self.go_to("about:blank")
        self.resize(width, height)
        self.go_to((folder / "report.html").as_uri() + address)

    def of_each(self, selector, expression):
        """A JavaScript expression's value for each `element` that is shown."""
        found = f"Array.from(document.querySelectorAll({json.dumps(selector)}))"
        shown = f"{found}.filter(element => element.checkVisibility())"
        return self.evaluate(f"{shown}.map(element => {expression})")

    def texts(self, selector):
        return self.of_each(selector, "element.innerText")

    def box(self, selector):
        """The `top`, `bottom`, `left` and `right` of the first such element, in the window."""
        return self.of_each(selector, "element.getBoundingClientRect().toJSON()")[0]

    def printed(self):
        """The text of each sheet of paper."""
        text = subprocess.check_output(["pdftotext", "-raw", "-", "-"], input=self.pdf()).decode()
        return [" ".join(sheet.split()) for sheet in text.split("\f")[:-1]]


class Chromium(Tab):
    def __init__(self, page):
        self.page = page

    def go_to(self, url):
        self.page.goto(url)

    def resize(self, width, height):
        self.page.set_viewport_size({"width": width, "height": height})

    def evaluate(self, expression):
        return self.page.evaluate(expression)

    def click(self, selector):
        self.page.locator(selector).first.click()

    def type(self, text):
        self.page.keyboard.type(text)

    def press(self, key):
        self.page.keyboard.press(key)

    def go_back(self):
        self.page.go_back()

    def pdf(self):
        return self.page.pdf(format="A4")


class Firefox(Tab):
    def __init__(self, marionette):
        self.marionette = marionette

    def go_to(self, url):
        self.marionette.navigate(url)

    def resize(self, width, height):
        """Its window is never narrower than 500 pixels."""
        self.marionette.set_window_rect(width=max(width, 500), height=height)

    def evaluate(self, expression):
        return self.marionette.execute_script(f"return {expression}", sandbox=None)

    def click(self, selector):
        self.marionette.find_element("css selector", selector).click()

    def type(self, text):
        self.marionette.actions.sequence("key", "keyboard").send_keys(text).perform()

    def press(self, key):
        self.type({"Tab": "\ue004", "Enter": "\ue007"}[key])

    def go_back(self):
        self.marionette.go_back()

    def pdf(self):
        a4 = {"page": {"width": 21, "height": 29.7}}
        return base64.b64decode(self.marionette._send_message("WebDriver:Print", a4, key="value"))

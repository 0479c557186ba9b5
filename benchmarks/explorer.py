"""The time from a key to the next drawn frame, when stepping through stages of 2,000 lines."""

import shutil
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

import tirx
from common import kernel_text

STEP = """async () => {
  const root = document.querySelector(".tirx-explorer").shadowRoot, start = performance.now();
  const key = new KeyboardEvent("keydown", {key: "ArrowDown", bubbles: true, composed: true});
  root.querySelector("main").dispatchEvent(key);
  await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  return [root.querySelector("h3").textContent, performance.now() - start];
}"""

with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
    program = tirx.script.from_source(kernel_text(2000))
    tirx.explore(program, device="sim").save(path := Path(folder, "page.html"))
    page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
    page.goto(path.as_uri())
    steps = dict(page.evaluate(STEP) for _ in range(5))
print(", ".join(f"{name} {ms:.0f} ms" for name, ms in steps.items()))

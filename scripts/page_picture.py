"""Takes the README's picture of the status page: the demo, once a cable's errors grow and a rack has split."""

import shutil
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

PICTURE = Path(__file__).parents[1] / "docs/images/status-page.png"


def main() -> None:
    command = [str(Path(sys.executable).with_name("topocast")), "demo", "--pause", "4"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo, sync_playwright() as playwright:
        try:
            url = next(line.split()[-1] for line in demo.stdout or () if line.startswith("Status page:"))
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page = browser.new_page(viewport={"width": 1366, "height": 900})
            page.goto(url)
            page.wait_for_selector(".rack.faulty", timeout=120_000)
            page.wait_for_selector("#verdict a:text('rack3')")
            page.screenshot(path=PICTURE)
        finally:
            demo.terminate()


if __name__ == "__main__":
    main()

"""The manual's commands run, and what it links to exists."""

import re
import sys

import pytest

from support import LIBRARY, ROOT, run

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
RECIPES = sorted((ROOT / "docs").glob("recipes/*.md"))  # test_recipes.py runs these
TESTED = re.compile(r"<!-- tested -->\n```(bash|python)\n(.*?)^```", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if TESTED.search(page.read_text())], ids=lambda page: page.name
)
def test_the_marked_blocks_run_in_order(tmp_path, page):
    env = {"HOME": tmp_path, "XDG_CACHE_HOME": None, "XDG_CONFIG_HOME": None}
    for language, code in TESTED.findall(page.read_text()):
        if language == "python":
            run([sys.executable, "-c", code], tmp_path, env)
        else:
            run(["bash", "-euo", "pipefail", "-c", f'source "$0"\n{code}', LIBRARY], tmp_path, env)


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_links_lead_somewhere():
    for page in PAGES + RECIPES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            assert not anchor or anchor in anchors(target), f"{page.name}: {path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    pages = [page.relative_to(ROOT) for page in PAGES[1:] + RECIPES]
    assert not [page for page in pages if f"({page})" not in readme]


def test_the_manual_is_short_enough_to_finish():
    assert sum(len(page.read_text().split()) for page in PAGES + RECIPES) <= 30_000

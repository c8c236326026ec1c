"""Gathers the site's sources in a folder: `gather.py RUSTDOC FOLDER`.

They are `docs/`, the README, rustdoc's pages, and each file that a page links to. Pages have links that work
in the checkout, and those are turned into the site's here.
"""

import os
import re
import shutil
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
# Code is matched too, so that what looks like a link inside it is left alone.
LINK = re.compile(r"```.*?```|`[^`\n]*`|\]\((?![a-z]+:)([^)#\s]+)", re.DOTALL)


def place(path: Path) -> Path:
    """Where a file or folder of the checkout is in the site."""
    if path == ROOT / "README.md":
        return DOCS / "index.md"
    if path.is_relative_to(DOCS):
        return path
    return DOCS / "source" / f"{path.relative_to(ROOT)}.md"


def text_of(path: Path) -> str:
    if path.suffix == ".md":
        return path.read_text()
    head = f"---\nsearch:\n  exclude: true\n---\n# `{path.relative_to(ROOT)}`\n\n"
    if path.is_dir():
        names = sorted(entry.name for entry in path.iterdir() if entry.is_file())
        return head + "".join(f"- [`{name}`]({name})\n" for name in names)
    return f"{head}`````{path.suffix[1:]}\n{path.read_text()}`````\n"


def main(rustdoc: Path, folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(DOCS, folder / "docs", ignore=shutil.ignore_patterns("site"))
    shutil.copytree(rustdoc, folder / "docs/api", ignore=shutil.ignore_patterns("*.md"))
    (folder / "docs/api/index.html").write_text(
        '<meta http-equiv="refresh" content="0; wavetile/index.html">'
    )
    shutil.copy(DOCS / "site/site.css", folder / "docs")
    shutil.copy(DOCS / "site/mkdocs.yml", folder)
    pages, menu = [ROOT / "README.md", *DOCS.rglob("*.md")], (folder / "mkdocs.yml").read_text()
    for page in pages[1:]:
        assert f" {page.relative_to(DOCS)}\n" in menu, f"{page} is not in the site's menu"
    for page in pages:

        def relink(link: re.Match[str], page: Path = page) -> str:
            if not link[1]:
                return link[0]
            target = ((page if page.is_dir() else page.parent) / link[1]).resolve()
            assert target.exists(), f"{page} links to {link[1]}, which is not there"
            if not target.is_relative_to(DOCS) and target not in pages:
                pages.append(target)
            return "](" + os.path.relpath(place(target), place(page).parent)

        text, copy = text_of(page), folder / place(page).relative_to(ROOT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text(LINK.sub(relink, text) if page.is_dir() or page.suffix == ".md" else text)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))

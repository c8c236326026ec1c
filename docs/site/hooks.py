"""Adds to the site the README, rustdoc's pages, and each source that a page links to.

Pages keep links that work in the checkout, and those are turned into the site's here.
"""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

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


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pages = [ROOT / "README.md", *(DOCS / file.src_uri for file in files.documentation_pages())]
    for page in pages:

        def relink(link: re.Match[str], page: Path = page) -> str:
            if not link[1]:
                return link[0]
            target = ((page if page.is_dir() else page.parent) / link[1]).resolve()
            if target.exists() and not target.is_relative_to(DOCS) and target not in pages:
                pages.append(target)
            return "](" + os.path.relpath(place(target), place(page).parent)

        text, uri = text_of(page), str(place(page).relative_to(DOCS))
        if page.is_dir() or page.suffix == ".md":
            text = LINK.sub(relink, text)
        if old := files.get_file_from_path(uri):
            files.remove(old)
        inclusion = InclusionLevel.NOT_IN_NAV if uri.startswith("source/") else InclusionLevel.INCLUDED
        files.append(File.generated(config, uri, content=text, inclusion=inclusion))

    files.append(File.generated(config, "site.css", abs_src_path=str(DOCS / "site/site.css")))
    rustdoc = Path(os.environ["WAVETILE_RUSTDOC"])
    for path in rustdoc.rglob("*"):
        if path.is_file() and path.suffix != ".md":
            files.append(File.generated(config, f"api/{path.relative_to(rustdoc)}", abs_src_path=str(path)))
    return files

"""MkDocs hooks: the API page comes from the docstrings, and the home page from the README.

``python docs/hooks.py`` rewrites the tables of checks in trust.md, which a test holds to the code.
"""

import importlib
import inspect
import re
from pathlib import Path
from typing import Any

from bayeszoo.evidence.checks import SECTIONS


def _entry(name: str, thing: Any) -> str:
    if inspect.isclass(thing):
        members = [*inspect.get_annotations(thing), *dir(thing)]
        inherited = dir(tuple) + dir(dict) + dir(ValueError)
        public = dict.fromkeys(
            x for x in members if not x.startswith(("_", "make_")) and x not in inherited
        )
        head = ", ".join(f"`{member}`" for member in public)
    else:
        parameters = inspect.signature(thing).parameters.values()
        bare = inspect.Signature([x.replace(annotation=x.empty) for x in parameters])
        head = f"```py\n{name}{bare}\n```"
    text = (inspect.getdoc(thing) or "").replace("``", "`")
    text = re.sub(r"^    (\w+): ", r"- `\1`: ", text, flags=re.MULTILINE)
    return f"### {name}\n\n{head}\n\n" + re.sub(
        r"^(Args|Raises):$", r"\1:\n", text, flags=re.MULTILINE
    )


def _reference(match: re.Match[str]) -> str:
    module = importlib.import_module(match[1])
    names = sorted(module.__all__, key=lambda name: (name[0].isupper(), name))
    return "\n\n".join(_entry(name, getattr(module, name)) for name in names)


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    if page.file.src_uri == "index.md":
        readme = Path(__file__).parent.parent / "README.md"
        return readme.read_text(encoding="utf-8").replace("](docs/", "](")
    # The site holds no source files, so a link to one becomes its name.
    markdown = re.sub(r"\[([^]]+)\]\(\.\./[^)]*\)", r"\1", markdown)
    return re.sub(r"^::: (\S+)$", _reference, markdown, flags=re.MULTILINE)


def with_checks(page: str) -> str:
    """The page, with the tables of checks between its two markers."""
    lines = []
    for title, rules in SECTIONS.items():
        lines += ["", f"### {title}", "", "| Check | Value | Fails | Remedy |", "|---|---|---|---|"]
        for name, rule in rules.items():
            side = "below" if rule.at_least else "above"
            fails = f"{side} {rule.threshold:g}" if rule.threshold else "if so"
            lines.append(f"| {name} | {rule.measures} | {fails} | {rule.remedy} |")
    before, _, after = re.split("<!-- (?:end of )?checks -->", page)
    return "\n".join([f"{before}<!-- checks -->", *lines, "", f"<!-- end of checks -->{after}"])


if __name__ == "__main__":
    path = Path(__file__).with_name("trust.md")
    path.write_text(with_checks(path.read_text(encoding="utf-8")), encoding="utf-8")

"""Read the text of a hypothesis, whose variables need not have names that Python allows."""

import ast
import re
from collections.abc import Iterable


def syntax_of(text: str, names: Iterable[str]) -> ast.expr:
    """The expression, with ``|x|`` as ``abs(x)`` and each of ``names`` as one ``ast.Name``."""
    aliases = {name: f"_{i}_" for i, name in enumerate(sorted(names, key=len, reverse=True))}
    # A quoted label is matched too, so that a name inside it is passed over.
    mention = rf"""(?<![\w.])(?:{"|".join(map(re.escape, aliases))})(?![\w.])|'[^']*'|"[^"]*\""""
    plain = re.sub(mention, lambda found: aliases.get(found[0], found[0]), text)
    tree = ast.parse(re.sub(r"\|([^|]+)\|", r"abs(\1)", plain.strip()), mode="eval").body
    originals = {alias: name for name, alias in aliases.items()}
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = originals.get(node.id, node.id)
    return tree

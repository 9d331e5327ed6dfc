"""Makes one of our modules stand alone, by copying into it the definitions that it takes from the others."""

import ast
import importlib
import inspect
from collections.abc import Iterator
from importlib.resources import files

_PACKAGE = "imaginefsl_jax"
_DIVIDER = "# What follows is copied from imaginefsl-jax, so that pictures are read exactly as they are there."


def single_file(resource: str) -> str:
    """The text of a file of this folder. The copies come last, so only its functions' bodies may use them."""
    source = files(__package__).joinpath(resource).read_text(encoding="utf-8")
    lines, body = source.splitlines(keepends=True), ast.parse(source).body
    copies = _Copies()
    for node in reversed(body):
        if isinstance(node, ast.ImportFrom) and _is_ours(node):
            del lines[node.lineno - 1 : node.end_lineno]
            for name in _bound(node):
                copies.add(str(node.module), name)
    names = [name for _, name in copies.definitions]
    names += [name for node in body if not isinstance(node, ast.Import | ast.ImportFrom) for name in _bound(node)]
    assert len(names) == len(set(names)), f"Two modules define {max(names, key=names.count)}. Rename one."
    namespaces = [
        f"{module} = types.SimpleNamespace({', '.join(f'{name}={name}' for name in sorted(members))})"
        for module, members in copies.namespaces.items()
    ]
    imports = "\n".join([_DIVIDER, *sorted(copies.imports, key=lambda line: (line.startswith("from"), line))])
    definitions = dict.fromkeys(copies.definitions.values())  # One statement may define several names.
    return "\n\n\n".join(["".join(lines).rstrip(), imports, *definitions, "\n".join(namespaces)]) + "\n"


class _Copies:
    """Top-level definitions, each after those that it uses."""

    def __init__(self) -> None:
        self.definitions: dict[tuple[str, str], str] = {}
        self.imports = {"import types"}
        self.namespaces: dict[str, set[str]] = {}  # for code that says `module.name`
        self._seen: set[tuple[str, str, str]] = set()
        self._sources: dict[str, tuple[list[str], dict[str, ast.stmt]]] = {}

    def add(self, module: str, name: str, attribute: str = "") -> None:
        lines, statements = self._source(module)
        if name not in statements or (module, name, attribute) in self._seen:
            return
        self._seen.add((module, name, attribute))
        node = statements[name]
        if isinstance(node, ast.ImportFrom) and _is_ours(node):
            if not inspect.ismodule(imported := getattr(importlib.import_module(module), name)):
                self.add(str(node.module), name)
            elif attribute:
                self.namespaces.setdefault(name, set()).add(attribute)
                self.add(imported.__name__, attribute)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            self.imports.add(ast.unparse(node))
        else:
            for used in _uses(node):
                if used[0] != name:
                    self.add(module, *used)
            first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            self.definitions[module, name] = "\n".join(lines[first - 1 : node.end_lineno])

    def _source(self, module: str) -> tuple[list[str], dict[str, ast.stmt]]:
        if module not in self._sources:
            text = inspect.getsource(importlib.import_module(module))
            statements = {name: node for node in ast.parse(text).body for name in _bound(node)}
            self._sources[module] = text.splitlines(), statements
        return self._sources[module]


def _is_ours(node: ast.ImportFrom) -> bool:
    return str(node.module).partition(".")[0] == _PACKAGE


def _bound(node: ast.stmt) -> list[str]:
    if isinstance(node, ast.Import | ast.ImportFrom):
        return [alias.asname or alias.name.partition(".")[0] for alias in node.names]
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return [node.name]
    return [part.id for part in ast.walk(node) if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)]


def _uses(node: ast.stmt) -> Iterator[tuple[str, str]]:
    """Each name that a statement reads, with the attribute that it takes of it, if any."""
    for part in ast.walk(node):
        if isinstance(part, ast.Name):
            yield part.id, ""
        elif isinstance(part, ast.Attribute) and isinstance(part.value, ast.Name):
            yield part.value.id, part.attr

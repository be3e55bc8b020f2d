"""Digest Python code by its syntax tree, so that comments, docstrings and formatting do not count."""

import ast
import hashlib
import inspect
import warnings
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType


def digest_source(source: str | bytes) -> str:
    """Return the SHA-256 of `normalise_source(source)`."""
    return hashlib.sha256(normalise_source(source).encode(errors="backslashreplace")).hexdigest()


@lru_cache(maxsize=4096)
def normalise_source(source: str | bytes) -> str:
    """Return `source` in canonical format, without comments and docstrings. Invalid syntax is kept as is."""
    tree = parse_source(source)
    if tree is None:
        return source if isinstance(source, str) else source.decode(errors="backslashreplace")
    for node in ast.walk(tree):
        for field in ("body", "orelse", "finalbody"):
            if isinstance(block := getattr(node, field, None), list) and block:
                statements = [statement for statement in block if not _is_no_op(statement)]
                setattr(node, field, statements or ([] if node is tree else [ast.Pass()]))
    return ast.unparse(tree)


def parse_source(source: str | bytes) -> ast.Module | None:
    """Return the syntax tree of `source`, or None if it is not valid Python."""
    try:
        with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
            return ast.parse(source)
    except SyntaxError:
        return None


def digest_code(code: CodeType) -> str:
    """Return the digest of a loaded function's source.

    The bytecode is digested instead if the source is unavailable or was edited after it was compiled.
    """
    try:
        source = _index_function_sources("".join(inspect.findsource(code)[0])).get(code)
    except OSError, SyntaxError:
        source = None
    if source is not None:
        return digest_source(source)
    constants = [_describe_constant(constant) for constant in code.co_consts]
    return hashlib.sha256(repr((code.co_code, code.co_names, constants)).encode()).hexdigest()


def walk_code(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and every code object nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from walk_code(constant)


def _is_no_op(statement: ast.stmt) -> bool:
    """Return whether `statement` is `pass` or a bare literal, such as a docstring."""
    return isinstance(statement, ast.Pass) or (
        isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    )


def _describe_constant(constant: object) -> object:
    if isinstance(constant, CodeType):
        return digest_code(constant)
    return sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant


@lru_cache(maxsize=64)
def _index_function_sources(source: str) -> dict[CodeType, str]:
    """Map the code object of each function in `source` to the text of its definition."""
    tree = parse_source(source)
    if tree is None:
        return {}
    definitions: dict[tuple[str, int], list[str]] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            first_line = min(part.lineno for part in (node, *node.decorator_list))
            definitions[node.name, first_line] = [ast.unparse(node)]
        elif isinstance(node, ast.Lambda):
            definitions.setdefault(("<lambda>", node.lineno), []).append(ast.unparse(node))
    # IPython compiles each statement separately, which gives other bytecode than compiling the module.
    modules = [tree, *(ast.Module([statement], []) for statement in tree.body)]
    with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
        compiled = [compile(module, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT) for module in modules]
    return {
        code: matches[0]
        for module_code in compiled
        for code in walk_code(module_code)
        if len(matches := definitions.get((code.co_name, code.co_firstlineno), [])) == 1
    }

"""Render tables of text as LaTeX that pdflatex compiles, whatever characters the names and captions contain."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import chain

from gbd_bench.leaderboard.layouts import LEGEND, RECALL_PREFIX, TextTable

_MAX_HORIZONTAL_CLASS_COUNT = 6  # The headers of more classes are rotated.
_GREEK_NAMES = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi o pi rho varsigma sigma tau upsilon "
    "varphi chi psi omega A B Gamma Delta E Z H Theta I K Lambda M N Xi O Pi P Sigma T Upsilon Phi X Psi Omega"
)
_GREEK_LETTERS = [*map(chr, range(0x3B1, 0x3CA)), *(chr(code) for code in range(0x391, 0x3AA) if code != 0x3A2)]
_ACCENTS = {
    "\u0300": "`", "\u0301": "'", "\u0302": "^", "\u0303": "~", "\u0304": "=", "\u0306": "u", "\u0307": ".",
    "\u0308": '"', "\u030a": "r", "\u030b": "H", "\u030c": "v", "\u0327": "c",
}  # fmt: skip
_ESCAPES = {char: f"\\{char}" for char in "&%$#_{}"} | {
    letter: f"$\\{name}$" if len(name) > 1 else name
    for letter, name in zip(_GREEK_LETTERS, _GREEK_NAMES.split(), strict=True)
} | {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}",
    ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}", '"': r'\texttt{"}', "`": r"\`{}",
    "±": r"$\pm$", "†": r"$^\dagger$", "‡": r"$^\ddagger$", "–": "--", "—": "---", "×": r"$\times$", "−": "$-$",
    "≤": r"$\le$", "≥": r"$\ge$", "≈": r"$\approx$", "→": r"$\to$", "↑": r"$\uparrow$", "↓": r"$\downarrow$",
    "°": r"$^\circ$", "·": r"$\cdot$", "∞": r"$\infty$", "²": "$^2$", "³": "$^3$", "‘": "{`}", "’": "{'}", "“": "{``}",
    "”": "{''}", "ß": r"\ss{}", "ø": r"\o{}", "Ø": r"\O{}", "æ": r"\ae{}", "Æ": r"\AE{}", "œ": r"\oe{}", "Œ": r"\OE{}",
    "ł": r"\l{}", "Ł": r"\L{}", "ı": r"\i{}", "§": r"$^\S$", "¶": r"$^\P$",
}  # fmt: skip


def format_latex(tables: Sequence[TextTable]) -> str:
    """Return one `table*` environment per table, with each track's best values in bold."""
    return "\n".join([r"% Needs \usepackage{booktabs,graphicx}", *chain(*map(_format_table, tables))]) + "\n"


def escape_latex(text: str) -> str:
    """Return ASCII LaTeX that prints `text`. A character that the default fonts lack becomes its code, as U+4E2D."""
    parts = re.split(r"(?<=-)(?=-)", unicodedata.normalize("NFC", " ".join(text.split())))  # `--` is a ligature.
    return "{}".join("".join(map(_escape_character, part)) for part in parts)


def _escape_character(char: str) -> str:
    if char in _ESCAPES or " " <= char <= "~":
        return _ESCAPES.get(char, char)
    decomposed = unicodedata.normalize("NFKD", char)
    if len(decomposed) == 2 and decomposed[0].isascii() and decomposed[0].isalpha() and decomposed[1] in _ACCENTS:
        return f"\\{_ACCENTS[decomposed[1]]}{{{decomposed[0]}}}"
    if all(part in _ESCAPES or " " <= part <= "~" for part in decomposed):
        return "".join(map(_escape_character, decomposed))
    return f"U+{ord(char):04X}"


def _format_table(table: TextTable) -> Iterator[str]:
    lead_count = 1 + len(table.setting_names)
    headers = [
        escape_latex(title) if not _is_rotated(table, key) else rf"\rotatebox{{90}}{{{escape_latex(title)}}}"
        for group in table.groups
        for key, title in group.headers.items()
    ]
    yield r"\begin{table*}\centering"
    yield rf"\caption{{{escape_latex(table.title)}}}\smallskip"
    yield r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
    yield rf"\begin{{tabular}}{{l{'c' * len(table.setting_names)}{'r' * len(headers)}}}"
    yield r"\toprule"
    if any(group.title for group in table.groups):
        titles, rules, start = [], [], lead_count + 1
        for group in table.groups:
            span = len(group.headers)
            titles.append(rf"\multicolumn{{{span}}}{{c}}{{{escape_latex(group.title)}}}")
            rules.append(rf"\cmidrule(lr){{{start}-{start + span - 1}}}" if group.title else "")
            start += span
        yield _join_cells([*[""] * lead_count, *titles])
        yield "".join(rules)
    yield _join_cells(["Method", *map(escape_latex, table.setting_names), *headers])
    for row in table.rows:
        if row.starts_section:
            yield r"\midrule"
        if not row.cells:
            yield rf"\multicolumn{{{lead_count + len(headers)}}}{{l}}{{\emph{{{escape_latex(row.label)}}}}} \\"
            continue
        texts = enumerate(map(escape_latex, chain(*row.cells)))
        cells = [rf"\textbf{{{text}}}" if index in row.best_indices else text for index, text in texts]
        yield _join_cells([*map(escape_latex, [row.label, *row.settings]), *cells])
    yield r"\bottomrule"
    yield r"\end{tabular}}"
    yield rf"\par\smallskip{{\footnotesize {escape_latex(' '.join([LEGEND, *table.notes]))}\par}}"
    yield r"\end{table*}"


def _is_rotated(table: TextTable, key: str) -> bool:
    class_keys = [key for group in table.groups for key in group.headers if key.startswith(RECALL_PREFIX)]
    return key in class_keys and len(class_keys) > _MAX_HORIZONTAL_CLASS_COUNT


def _join_cells(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"

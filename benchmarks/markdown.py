"""Print Markdown tables row by row, so that a long benchmark shows each result as soon as it has it."""


def print_row(*cells: object) -> None:
    """Print a table row. Floats are rounded to one decimal."""
    texts = [f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in cells]
    print(f"| {' | '.join(texts)} |", flush=True)


def print_header(*columns: str, text_column_count: int = 1) -> None:
    """Start a table. The columns after the first `text_column_count` are right-aligned."""
    print()
    print_row(*columns)
    print("|---" * text_column_count + "|--:" * (len(columns) - text_column_count) + "|")

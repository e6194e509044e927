"""The SQL files in `queries/`."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries the folder inside the package; a checkout has it beside the package.
QUERIES = _PACKAGE / "_queries" if (_PACKAGE / "_queries").is_dir() else _PACKAGE.parent / "queries"


def view_scripts() -> list[str]:
    """The scripts that build the views, in order, after the one that only a bare shell needs."""
    return [path.read_text(encoding="utf-8") for path in sorted((QUERIES / "views").glob("*.sql"))[1:]]

"""Users' text, made safe for a terminal."""


def printable(text: str) -> str:
    """The text with control and direction characters spelled out, so that it cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)

"""Other people's text, written so that it stays text: on a terminal, and in a line or a table cell of Markdown."""

import re

_MARKUP = re.compile(r"[\\`*_~\[\]<>&|$]")


def printable(value: str) -> str:
    """With line breaks and control characters spelt out."""
    return "".join(each if each.isprintable() else each.encode("unicode_escape").decode() for each in value)


def printable_lines(value: str) -> str:
    """The same, but line breaks and tabs stay."""
    return re.sub(r"[^\n\t]+", lambda part: printable(part[0]), value.replace("\r\n", "\n"))


def text(value: str) -> str:
    """As running text. A space of no width follows an @, so that GitHub notifies nobody."""
    escaped = _MARKUP.sub(lambda found: f"&#{ord(found[0])};", printable(value))
    return re.sub(r"(?<![A-Za-z0-9])@", "@&#8203;", escaped)


def code(value: str) -> str:
    """As code, in which GitHub also makes no link and notifies nobody. Nothing stays nothing."""
    if re.search(r"[`|<]", value):
        return f"<code>{text(value)}</code>"
    return value and f"`{printable(value)}`"

"""The examples in the manual's pages."""

import re


def blocks(page, language="sh"):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def commands(page):
    return [line for block in blocks(page) for line in block.replace("\\\n", "").splitlines()]

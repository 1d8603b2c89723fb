"""Results as JUnit XML: one suite a target."""

import re
from collections.abc import Sequence
from xml.etree import ElementTree as xml

from buildkit.results import Result


def document(results: Sequence[Result]) -> bytes:
    """The XML file."""
    root = xml.Element("testsuites")
    for target in dict.fromkeys(result.target for result in results):
        own = [result for result in results if result.target == target]
        statuses = [result.status for result in own]
        counts = {"tests": len(own), "failures": statuses.count("failed"), "skipped": statuses.count("skipped")}
        suite = xml.SubElement(root, "testsuite", {key: str(count) for key, count in counts.items()}, name=target)
        for result in own:
            case = xml.SubElement(suite, "testcase", classname=target, name=result.check, time=str(result.seconds))
            detail = re.sub(r"[\x00-\x08\x0b-\x1f]", "", result.detail)  # XML cannot hold these
            if kind := {"failed": "failure", "skipped": "skipped"}.get(result.status):
                xml.SubElement(case, kind, message=detail).text = result.remedy
            xml.SubElement(case, "system-out").text = f"{result.status} ({result.mode}): {detail}"
    xml.indent(root)
    text: bytes = xml.tostring(root, encoding="utf-8", xml_declaration=True)
    return text

"""Results as JUnit XML: one suite a target."""

from collections.abc import Sequence
from xml.etree import ElementTree as xml

from buildkit.results import Result
from buildkit.util.markdown import printable_lines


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
            if kind := {"failed": "failure", "skipped": "skipped"}.get(result.status):
                xml.SubElement(case, kind, message=result.detail).text = result.remedy
            xml.SubElement(case, "system-out").text = f"{result.status} ({result.mode}): {result.detail}"
    for element in root.iter():  # XML cannot hold control characters
        element.attrib = {key: printable_lines(value) for key, value in element.attrib.items()}
        element.text = element.text and printable_lines(element.text)
    xml.indent(root)
    text: bytes = xml.tostring(root, encoding="utf-8", xml_declaration=True)
    return text

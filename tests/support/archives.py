"""Zip files, from the members that `images.tar` takes."""

import io
import stat
import zipfile

from tests.support.images import Link, Moded


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, content in members.items():
            info = zipfile.ZipInfo(f"{path}/" if content is None else path)
            if isinstance(content, Link):
                content = Moded(content.target, stat.S_IFLNK | 0o777)
            if isinstance(content, Moded):
                content, info.external_attr = content.content, content.mode << 16
            archive.writestr(info, content or "")
    return buffer.getvalue()

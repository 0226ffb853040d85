"""Reproducible zip archives."""

import io
import zipfile
from collections.abc import Collection, Mapping


def stable_zip(files: Mapping[str, bytes], executable: Collection[str] = ()) -> bytes:
    """Zips files with fixed times, modes and order. They are not compressed, since zlib builds differ in output."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in sorted(files):
            entry = zipfile.ZipInfo(name)
            entry.create_system = 3
            entry.external_attr = (0o100755 if name in executable else 0o100644) << 16
            archive.writestr(entry, files[name])
    return buffer.getvalue()

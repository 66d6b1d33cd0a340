"""Microsoft SEAL's objects as bytes. Its Python binding reads and writes only files."""

import tempfile
from pathlib import Path
from typing import Any

from fedguild.errors import ProtocolError


def to_bytes(sealed: Any) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "object")
        sealed.save(str(path))
        return path.read_bytes()


def from_bytes(kind: Any, context: Any, data: bytes) -> Any:
    """Load an object of that kind. SEAL checks it against the context's parameters."""
    loaded = kind()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "object")
        path.write_bytes(data)
        try:
            loaded.load(context, str(path))
        except (RuntimeError, ValueError) as error:
            raise ProtocolError(f"malformed {kind.__name__}: {error}") from error
    return loaded

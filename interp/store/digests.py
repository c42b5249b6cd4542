"""Names that follow from content."""

import hashlib
import json
from typing import Any


def digest(value: Any) -> str:
    if not isinstance(value, bytes):  # a NumPy number counts as the number that it is
        value = json.dumps(value, sort_keys=True, default=lambda number: number.item()).encode()
    return hashlib.sha256(value).hexdigest()[:16]

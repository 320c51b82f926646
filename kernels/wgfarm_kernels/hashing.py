"""Content hashes, the keys under which results are stored."""

import hashlib
import json


def content_hash(value: object) -> str:
    """128 bits, in hex, of the SHA-256 of JSON-like data. The order of an object's keys does not count."""
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:32]

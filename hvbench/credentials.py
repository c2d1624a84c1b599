"""Keeping passwords and tokens in URLs out of what is stored and shown."""

import re

_LETTER = r"""[^\s"\\]"""
_LOGIN, _QUERY = re.compile(rf"(?<=://){_LETTER}{{0,2000}}@"), re.compile(r"""(?<=[\w/])\?[\w-]+=[^\s"'\\]*""")


def without_credentials(text: str) -> str:
    """Each URL loses its login and its query. No double quote or backslash is touched, so JSON stays JSON."""
    return _QUERY.sub("", _LOGIN.sub("", text))

"""Keeping passwords and tokens in URLs out of what is stored and shown."""

import re

_LOGIN = re.compile(r"""(?<=://)[^\s/"'\\]{1,2000}(?=@)""")
_PARAMETER = re.compile(r"""(?i)([?&][\w-]{0,40}(?:token|key|secret|password|credential|signature|sig)=)[^\s&"'\\]+""")


def without_credentials(text: str) -> str:
    """No quote or backslash is touched, so JSON stays JSON."""
    return _PARAMETER.sub(r"\1***", _LOGIN.sub("***", text))

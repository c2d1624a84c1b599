"""Options that take one value or several, as in `--ranks 2,4,8`."""

import re

from hvbench.errors import UserError

_AMOUNT = re.compile(r"(\d{1,18}|\d{1,3}(?:[,_]\d{3}){1,5}|\d{1,18}\.\d+(?=[ekmb]))(e\+?\d\d?)?([kmb]?)", re.IGNORECASE)
_MULTIPLIERS = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9}
_MAX_AMOUNT = 10**18


def items(texts: list[str] | None, flag: str) -> list[str]:
    """The values of an option that may be repeated, and whose values may have commas between them."""
    found = [item.strip() for text in texts or [] for item in text.split(",") if item.strip()]
    if texts and not found:
        raise UserError(f"{flag} needs a value.")
    return found


def counts(texts: list[str] | None, flag: str, most: int) -> list[int]:
    found = []
    for item in items(texts, flag):
        if re.fullmatch(r"0[0-9]+", item):
            raise UserError(f"A comma in {flag} begins the next value. Write 1024, and not 1,024.")
        if not re.fullmatch(r"[0-9]{1,18}", item) or not 1 <= int(item) <= most:
            raise UserError(f"{flag} {item[:40]} is not a whole number from 1 to {most:,}. Write a list like 2,4,8.")
        found.append(int(item))
    return found


def amount(text: str | None, flag: str) -> float | None:
    """Reads 90000, 90,000, 9e4 or 90k."""
    if text is None:
        return None
    match = _AMOUNT.fullmatch(text.strip())
    value = float(re.sub("[,_]", "", match[1]) + (match[2] or "")) * _MULTIPLIERS[match[3].lower()] if match else 0
    if not 1 <= value <= _MAX_AMOUNT:
        raise UserError(f"{flag} {text[:40]} is not a count. Write it like 90000, 90,000 or 90k.")
    return value

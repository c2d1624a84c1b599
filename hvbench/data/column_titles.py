"""Whether a cell in a table of pairs is a column's title, and which language or role it names."""

import functools
import re
from collections.abc import Iterable
from dataclasses import dataclass

from babel import Locale, UnknownLocaleError
from babel.core import get_global

from hvbench.data.names import words_of

_TITLE_WORDS = {
    "source": "source src input original orig question prompt query front from "
    "quelle quelltext quellsprache ausgangstext ausgangssprache eingabe frage vorderseite origen fuente",
    "target": "target tgt trg tar output translation translated reference ref answer response completion back to "
    "ziel zieltext zielsprache übersetzung ausgabe antwort rückseite cible traduction destino traducción",
    "index": "id index idx unnamed",
    # These go with any title.
    None: "text texts txt sentence sentences sent phrase phrases word words segment segments seg string line term "
    "language lang column col field satz sätze wort wörter sprache spalte",
}
_ROLE_BY_WORD = {word: role for role, words in _TITLE_WORDS.items() for word in words.split()}
# As in en-US, pt_BR and eng_Latn.
_REGION_OR_SCRIPT = re.compile(r"\b([a-z]{2,3})[-_](?:[A-Z]{2}|Latn|Cyrl|Arab|Han[st]|Deva|Jpan|Hang|Grek|Hebr)\b")
_LONGEST_TITLE = 60
# A header is often written in one of these, whatever the languages of its table.
_COMMON_LANGUAGES = ("en", "de", "fr", "es")


@dataclass(frozen=True)
class Title:
    language: str | None = None
    role: str | None = None
    """`source`, `target` or `index`. With neither a role nor a language, it is a title such as `Column 1`."""


class TitleReader:
    def __init__(self, source_language: str, target_language: str) -> None:
        self.source_language = _language_code(source_language)
        self.target_language = _language_code(target_language)
        # Two varieties of one language, such as en-US and en-GB.
        if self.source_language == self.target_language:
            self.source_language = source_language.lower()
            self.target_language = target_language.lower()
        self._as_configured = {source_language.lower(): self.source_language}
        self._as_configured[target_language.lower()] = self.target_language
        self._languages = _languages_by_name((*_COMMON_LANGUAGES, self.source_language, self.target_language))

    def read(self, cell: str) -> Title | None:
        """The cell as a title, or None if it has any word that titles are not made of."""
        text = cell.strip("\"'#*: ")
        if not text or len(text) > _LONGEST_TITLE or text.endswith((".", "!", "?")):
            return None
        language = self._language(text.lower())
        if language:
            return Title(language=language)
        words = words_of(_REGION_OR_SCRIPT.sub(r"\1", text))
        roles = {_ROLE_BY_WORD.get(word) for word in words} - {None}
        others = [word for word in words if word not in _ROLE_BY_WORD]
        languages = {self._language(word) for word in others}
        # In "English (US)" and "German (Germany)", the second word is a region.
        if len(others) > 1 and re.search(r"\([A-Z]\w+\)$", text):
            languages = {self._language(word) for word in others[:-1]}
        if not words or None in languages or len(languages) > 1 or len(roles) > 1:
            return None
        return Title(language=languages.pop() if languages else None, role=roles.pop() if roles else None)

    def _language(self, word: str) -> str | None:
        if word in self._as_configured:
            return self._as_configured[word]
        if word in _ROLE_BY_WORD:
            return None
        return self._languages.get(word)

    def roles_of(self, cells: Iterable[str]) -> list[str | None]:
        """Each column's role. Languages come first: beside `en` and `de`, `source` says where a pair was found."""
        titles = [self.read(cell) or Title() for cell in cells]
        role_by_language = {self.source_language: "source", self.target_language: "target"}
        by_language = [role_by_language.get(title.language or "") for title in titles]
        if "source" in by_language and "target" in by_language:
            return by_language
        return [role or title.role for role, title in zip(by_language, titles, strict=True)]


def _language_code(name: str) -> str:
    """`de` for `de`, `deu`, `de-AT` and `German`. An ending such as `src` stays as it is."""
    base = _REGION_OR_SCRIPT.sub(r"\1", name).lower()
    return _languages_by_name(("en",)).get(base, name.lower())


@functools.cache
def _languages_by_name(written_in: tuple[str, ...]) -> dict[str, str]:
    """Codes and names of the languages that have a two-letter code. Many of the others' codes are everyday words."""
    codes = {code for code in map(str, Locale("en").languages) if len(code) == 2}
    languages = {code: code for code in codes}
    for alias, code in get_global("language_aliases").items():
        if code in codes:
            languages[alias] = code
    for language in written_in:
        try:
            names = Locale.parse(language).languages
        except (ValueError, UnknownLocaleError):
            continue
        languages |= {name.lower(): str(code) for code, name in names.items() if code in codes}
    return languages

"""Which host the output of nvidia-smi or dcgmi comes from, by the prompts, commands and announcements around it."""

import re
from typing import NamedTuple

from hvbench.importers.source import Line

_COMMANDS = (
    re.compile(r"\bssh (?:-t )?(?:[\w.-]+@)?(\w[\w.-]*) ['\"]?(?:watch .*)?(?:nvidia-smi|dcgmi)"),
    re.compile(r"\w@([\w.-]+)[^#$%]*[#$%] *(?:sudo )?(?:watch .*)?(?:nvidia-smi|dcgmi)"),
    re.compile(r"^Every [\d.,]+s: .*nvidia-smi.*\s([\w.-]+): \w{3} "),
)
_COMMAND_CHARACTERS = 300
# What job scripts echo: "starting on alder", "Running on host alder", "hostname: alder".
_ANNOUNCEMENT = re.compile(
    r"(?:(?:starting|started|running) on:? (?:host:? |node:? )?|(?:host(?:name)?|node) ?[:=] ?)"
    r"(?![cgt]pus?\b|cuda\b|\w+day\b)((?-i:[a-z])[\w.-]*\w)\.?",
    re.IGNORECASE,
)


class Origin(NamedTuple):
    """Where a line comes from, as far as the file tells. Either part may be empty."""

    writer: str
    host_name: str


class Origins(dict[str, Origin]):
    """The origin of each writer's next lines, by the writer."""

    def __missing__(self, writer: str) -> Origin:
        self.name_host(writer, "")
        return self[writer]

    def name_host(self, writer: str, host_name: str) -> None:
        self[writer] = Origin(writer, host_name)

    def take_prose(self, line: Line) -> None:
        """Notes the host that a command or an announcement names. Any other line changes nothing."""
        if _has_command(line.text):
            matches = [command.search(line.text[:_COMMAND_CHARACTERS]) for command in _COMMANDS]
        else:
            matches = [_ANNOUNCEMENT.fullmatch(line.text)]
        for match in matches:
            if match:
                self.name_host(line.writer, match[1])
                return


def is_prose(text: str) -> bool:
    """Whether a line is a command or an announcement. Either may tell whose GPUs follow."""
    return _has_command(text) or bool(_ANNOUNCEMENT.fullmatch(text))


def _has_command(text: str) -> bool:
    return "nvidia-smi" in text or "dcgmi" in text

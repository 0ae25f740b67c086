"""How a text file is written, where that cannot be told from the file."""

from __future__ import annotations

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Dialect:
    """Each field is the flag of the same name."""

    encoding: str = "utf-8-sig"
    decimal: str = "."
    thousands: str = ""
    skip_lines: str = ""  # such as "1-3,5,last"
    no_header: bool = False
    names: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        try:
            "".encode(self.encoding)
        except LookupError:
            raise ValueError(
                f"--encoding: there is no encoding {self.encoding!r}. Try cp1252 or utf-16."
            ) from None
        if self.decimal == self.thousands:
            raise ValueError(f"--decimal and --thousands are both {self.decimal!r}: give each its own sign")
        self.skipped_ranges()

    @property
    def skips_last(self) -> bool:
        return "last" in self.skip_lines

    def skipped_ranges(self) -> list[range]:
        ranges = []
        for part in filter(None, self.skip_lines.replace(" ", "").split(",")):
            span = re.fullmatch(r"([1-9][0-9]{0,11})(?:-([1-9][0-9]{0,11}))?", part)
            if span and (lines := range(int(span[1]), int(span[2] or span[1]) + 1)):
                ranges.append(lines)
            elif part != "last":
                raise ValueError(f"--skip-lines takes line numbers, such as 1-3,5,last, and not {part!r}")
        return ranges

"""What reading came to, besides the rows."""

from __future__ import annotations

from msgspec import Struct


class Intake(Struct, frozen=True, kw_only=True):
    usable: int = 0  # spans, GPU events and dumps that went into the tables, repeats included
    skipped_lines: int = 0
    first_skipped: str | None = None  # "file:line"
    set_aside: int = 0  # spans with absurd values
    formats: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    causes: tuple[str, ...] = ()  # why files gave nothing; said only where no file gave anything

    def __add__(self, later: Intake) -> Intake:
        return Intake(
            usable=self.usable + later.usable,
            skipped_lines=self.skipped_lines + later.skipped_lines,
            first_skipped=self.first_skipped or later.first_skipped,
            set_aside=self.set_aside + later.set_aside,
            formats=tuple(sorted({*self.formats, *later.formats})),
            notes=tuple(dict.fromkeys(self.notes + later.notes)),
            causes=() if self.usable or later.usable else tuple(dict.fromkeys(self.causes + later.causes)),
        )

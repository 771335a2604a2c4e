"""What a reader is asked for, and what it answers."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from lhcml.events.books import Books
from lhcml.events.record import Events

MOST_OBJECTS = 10_000  # in one event of a text file
SOURCE = "lhcml source"  # a reader's column: the place of each event's origin in the file's books
BY_NAME = ("extra", "collections", "branches", "unit")  # the arguments for named columns
T = TypeVar("T")


@dataclass(frozen=True)
class Request:
    """The arguments of `read`, and the most events in a chunk: None leaves that to the format."""

    step: int | None
    extra: Sequence[str] = ()  # one name alone is a list of one
    collections: Sequence[str] = ()
    tree: str | None = None
    branches: Mapping[str, str | Sequence[str]] | None = None
    unit: str | None = None
    combine: str | None = None
    invisible: Sequence[int] | None = None

    def __post_init__(self) -> None:
        for name in ("extra", "collections"):
            names = getattr(self, name)
            object.__setattr__(
                self, name, (names,) if isinstance(names, str) else (*(names or ()),)
            )

    def refuse_all_but(self, options: Sequence[str], files: str) -> None:
        """Refuse the arguments that mean nothing for these files."""
        for name in (*BY_NAME, "tree", "invisible"):
            if name not in options and getattr(self, name) not in (None, (), []):
                raise ValueError(f"{name}= is not for {files}")

    def spans(self, total: int) -> Iterator[tuple[int, int]]:
        """Each chunk's first event and the one past its last; one empty chunk for no events."""
        step = self.step or max(total, 1)
        return ((start, min(start + step, total)) for start in range(0, max(total, 1), step))

    def twice(self, chunks: Callable[[], Iterable[T]]) -> tuple[Iterable[T], Iterable[T]]:
        """Two passes over a file. `read` keeps the chunks; `iterate` makes them again."""
        if self.step is None:
            kept = list(chunks())
            return kept, kept
        return chunks(), chunks()


@dataclass
class Opened:
    """A file, with all that must be known of it before the first chunk of a list is given out.

    Attributes:
        books: the whole file's.
        size: its number of events.
        head: its first events, or none, with the fields of its chunks.
        chunks: its events, without books.
        attrs: the others that it stores.
        ours: that lhcml wrote it, so its weights stay as they are.
        unmatched: for each pattern of triggers in `extra` that it lacks, the complaint.
    """

    books: Books
    size: int
    head: Events
    chunks: Iterable[Events]
    attrs: dict[str, Any] = field(default_factory=dict)
    ours: bool = False
    unmatched: dict[str, str] = field(default_factory=dict)

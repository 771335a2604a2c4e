"""Asking about what a file leaves open: one short error, with arguments that can be pasted."""

from dataclasses import dataclass, field

from lhcml.messages import LONGEST_REFUSAL, clipped

LONGEST_MAPPING = 400


class Doubt(ValueError):
    """A choice that the file leaves open, and the entries of `branches=` that would settle it."""

    def __init__(self, question: str, answer: dict[str, list[str]]) -> None:
        super().__init__(question)
        self.answer = answer


@dataclass
class Questions:
    """The doubts about one file. `given` is the `branches=` that was passed."""

    given: dict[str, list[str]]
    asked: list[str] = field(default_factory=list)
    answers: dict[str, list[str]] = field(default_factory=dict)
    in_mev: bool = False  # whether the answer includes the unit

    def add(self, doubt: Doubt) -> None:
        """Note a doubt. An answer that would make the error too long gives way to "none"."""
        fits = len(repr(self.answers | doubt.answer)) < LONGEST_MAPPING - 100
        answer = doubt.answer if fits else {key: [] for key in doubt.answer}
        self.asked.append(str(doubt))
        if self.answers | answer == self.answers:  # tried already, to no avail
            raise ValueError("; ".join(dict.fromkeys(self.asked)))
        self.answers |= answer

    def ask(self) -> None:
        """Raise the error, if there are any doubts."""
        if not self.asked:
            return
        arguments, advice = [], []
        if self.answers:
            mapping = self.given | self.answers
            advice.append("changed as you need ([] means none)")
            if len(repr(mapping)) > LONGEST_MAPPING:
                mapping = self.answers
                advice.append("with your other entries")
            brief = {key: names[0] if len(names) == 1 else names for key, names in mapping.items()}
            arguments.append(f"branches={brief}")
        if self.in_mev:
            arguments.append("unit='MeV'")
            advice.append("or with unit='GeV' if that is so")
        ending = f". Pass {', '.join(arguments + advice)}"
        room = LONGEST_REFUSAL - len(ending) - 2 * len(self.asked)
        sizes = [len(question) for question in self.asked]
        most = max(n for n in range(room) if sum(min(size, n) for size in sizes) <= room)
        raise ValueError("; ".join(clipped(question, most) for question in self.asked) + ending)

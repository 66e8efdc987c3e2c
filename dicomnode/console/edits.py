"""A review's edits, from the page's JSON and into words."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from dicomnode.results.wording import place, title
from pipeline.findings import Findings
from pipeline.reasons import Code, Refusal
from pipeline.review import (
    AddNode,
    ChooseTargets,
    ConfirmNew,
    Edit,
    Reject,
    SetStation,
    SetTumorSide,
)

MAX_EDITS = 200

_EDITS: TypeAdapter[tuple[Edit, ...]] = TypeAdapter(
    tuple[Annotated[Edit, Field(discriminator="kind")], ...]
)


@dataclass(frozen=True)
class Change:
    text: str
    can_undo: bool


def parse(text: str) -> tuple[Edit, ...]:
    try:
        edits = _EDITS.validate_json(text)
    except ValidationError:
        raise Refusal(Code.BAD_REVIEW, "The list of edits cannot be read.") from None
    if len(edits) > MAX_EDITS:
        raise Refusal(Code.BAD_REVIEW, f"One review may have {MAX_EDITS} edits.")
    return edits


def describe(edits: Sequence[Edit], before: Findings, after: Findings) -> tuple[Change, ...]:
    """Undoing an earlier addition would renumber the later ones, so that node is rejected."""
    names = {
        lesion.id: f"{title(lesion)}, {lesion.short_axis_mm:.1f} mm"
        for lesion in (*after.lesions, *before.lesions)
    }
    last_id = max((lesion.id for lesion in before.lesions), default=0)
    changes = []
    for index, edit in enumerate(edits, 1):
        last_id += isinstance(edit, AddNode)
        about = getattr(edit, "id", last_id)
        text = _words(edit, names.get(about, f"Node {about}"))
        changes.append(Change(text, index == len(edits) or not isinstance(edit, AddNode)))
    return tuple(changes)


def _words(edit: Edit, name: str) -> str:
    match edit:
        case Reject():
            return f"{name}: rejected"
        case AddNode():
            return f"{name}: added"
        case SetStation():
            return f"{name}: now {place([edit.station] if edit.station else [])}"
        case ConfirmNew():
            return f"{name}: {'confirmed as new' if edit.confirmed else 'not new'}"
        case SetTumorSide():
            return f"Tumour side: {edit.side or 'not given'}"
        case ChooseTargets():
            baseline = "the prior" if edit.prior_is_baseline else "this scan"
            targets = " and ".join(map(str, edit.ids))
            return f"Targets: {targets}, with {baseline} as baseline" if targets else "No targets"

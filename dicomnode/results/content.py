"""SR content items in one line each. highdicom validates them."""

from collections.abc import Iterable

from highdicom import sr
from pydicom.sr.coding import Code

CONTAINS = sr.RelationshipTypeValues.CONTAINS
MODIFIER = sr.RelationshipTypeValues.HAS_CONCEPT_MOD
CONTEXT = sr.RelationshipTypeValues.HAS_OBS_CONTEXT


def text(name: Code, value: str, relation: sr.RelationshipTypeValues = CONTAINS) -> sr.ContentItem:
    return sr.TextContentItem(name, value, relation)


def coded(
    name: Code, value: Code, relation: sr.RelationshipTypeValues = CONTAINS
) -> sr.ContentItem:
    return sr.CodeContentItem(name, value, relation)


def number(name: Code, value: float, unit: Code) -> sr.ContentItem:
    return sr.NumContentItem(name, float(value), unit, relationship_type=CONTAINS)


def container(
    name: Code, children: Iterable[sr.ContentItem], template: str | None = None
) -> sr.ContentItem:
    return having(sr.ContainerContentItem(name, False, template, CONTAINS), children)


def having(parent: sr.ContentItem, children: Iterable[sr.ContentItem]) -> sr.ContentItem:
    if items := list(children):
        parent.add_new("ContentSequence", "SQ", items)
    return parent

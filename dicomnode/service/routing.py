"""Rules choose what is analysed and where each kind of result goes. The first that matches wins."""

import difflib
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from pydicom.datadict import keyword_dict
from pydicom.dataset import Dataset
from pydicom.multival import MultiValue

from dicomnode.service.settings import Rule
from pipeline.reasons import Code, Reason

EVERYTHING = Rule(name="default")  # what holds where there are no rules


class BadRule(Exception):
    """A rule could never match as it was meant to."""


def require_known_keywords(rules: Iterable[Rule]) -> None:
    for rule in rules:
        for keyword in rule.match:
            if not keyword or keyword not in keyword_dict:
                close = difflib.get_close_matches(keyword, keyword_dict, n=1)
                hint = f"; did you mean {close[0]!r}?" if close else ""
                raise BadRule(f"rule {rule.name!r}: {keyword!r} is no DICOM keyword{hint}")


def find_rule(rules: Sequence[Rule], calling_ae: str, image: Dataset) -> Rule | None:
    return next((rule for rule in rules if _matches(rule, calling_ae, image)), None)


def why_not_routed(rule: Rule | None) -> Reason | None:
    if rule is None:
        return Reason(Code.NOT_ROUTED, "No routing rule matches this series.")
    if not rule.analyse:
        return Reason(Code.NOT_ROUTED, f"The rule {rule.name!r} leaves this series out.")
    return None


def address(
    rule: Rule, destinations: Iterable[str], objects: Sequence[tuple[str, Path]]
) -> list[tuple[str, str, Path]]:
    """(destination, kind, file) for each object that the rule sends somewhere."""
    return [
        (name, kind, path)
        for name in destinations
        for kind, path in objects
        if sends(rule, kind, name)
    ]


def sends(rule: Rule, kind: str, destination: str) -> bool:
    chosen = getattr(rule.send, kind)
    return chosen is None or destination in chosen


def _matches(rule: Rule, calling_ae: str, image: Dataset) -> bool:
    return _is_like(calling_ae, rule.calling_ae) and all(
        any(
            _is_like(value, pattern)
            for value in _values(image, keyword)
            for pattern in ([patterns] if isinstance(patterns, str) else patterns)
        )
        for keyword, patterns in rule.match.items()
    )


def _values(image: Dataset, keyword: str) -> list[str]:
    try:
        value = image.get(keyword)
    except Exception:  # pydicom parses a value only now, and a damaged one can raise anything
        value = None
    values = value if isinstance(value, MultiValue) else [value]
    return ["" if each is None else str(each) for each in values] or [""]


def _is_like(text: str, pattern: str) -> bool:
    """DICOM's wild cards, `*` and `?`, whatever the case. Brackets stand for themselves."""
    return fnmatchcase(text.strip().casefold(), pattern.strip().casefold().replace("[", "[[]"))

"""Templates into answers. Every value is escaped, so text from DICOM stays text."""

from collections.abc import Mapping

from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from dicomnode import __version__
from dicomnode.console import display
from dicomnode.console.access import Visit
from dicomnode.service import actions
from dicomnode.service.states import WITH_RESULTS

_templates = Environment(
    loader=PackageLoader(__package__, "html"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals |= {
    "version": __version__,
    "actions": actions,
    "STATES": display.STATES,
    "DELIVERIES": display.DELIVERIES,
    "WITH_RESULTS": WITH_RESULTS,
}
_templates.filters |= {
    each.__name__: each
    for each in (
        display.counted,
        display.day,
        display.duration,
        display.moment,
        display.person_name,
        display.sentence,
        display.series_title,
    )
}


def fragment(name: str, visit: Visit | None, values: Mapping[str, object]) -> str:
    return _templates.get_template(f"{name}.html").render(values, visit=visit)


def page(
    name: str, visit: Visit | None, values: Mapping[str, object], status: int = 200
) -> HTMLResponse:
    frame = {
        "problems": visit.console.node.problems() if visit else (),
        "notice": visit.session.take_notice() if visit and not visit.is_refresh else "",
    }
    return HTMLResponse(fragment(name, visit, {**frame, **values}), status)


def go_to(path: str, visit: Visit | None = None, notice: str = "") -> RedirectResponse:
    if visit:
        visit.session.notice = notice
    return RedirectResponse(path, 303)


def own_path(path: str) -> str:
    """Where a form may send its user next: never to another site."""
    is_own = path.startswith("/") and path.isprintable() and not path.startswith(("//", "/\\"))
    return path if is_own else "/"

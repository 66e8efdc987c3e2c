"""What every request must pass before a route sees it, and the headers of every answer."""

from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.middleware.proxy_headers import ProxyHeadersMiddleware

from dicomnode.console.settings import ConsoleSettings
from dicomnode.service.settings import MB, ip_address_of, is_loopback

SAFE_METHODS = ("GET", "HEAD")
MAX_FORM_BYTES = 256 * 1024

_FOR_MONITORS = ("/healthz", "/metrics")
_TAKING_FILES = ("/upload", "/dicomweb/")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self';"
        " connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",  # patient data stays off the browser's disk
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class Guard:
    def __init__(self, app: ASGIApp, settings: ConsoleSettings) -> None:
        self._app = ProxyHeadersMiddleware(app, [str(each) for each in settings.proxies])  # type: ignore[arg-type]
        self._settings = settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        request = Request(scope)
        try:
            self._require_private_line(request)
            self._require_our_name(request)
            _require_our_page(request)
            receive = self._limited(request, receive)
        except HTTPException as refusal:
            answer = PlainTextResponse(refusal.detail, refusal.status_code)
            await answer(scope, receive, send_with_headers)
        else:
            await self._app(scope, receive, send_with_headers)  # type: ignore[arg-type]

    def _require_private_line(self, request: Request) -> None:
        if self._settings.tls or request.scope["path"] in _FOR_MONITORS:
            return
        peer = ip_address_of(request.client.host if request.client else "")
        if not (peer and (peer.is_loopback or any(peer in n for n in self._settings.proxies))):
            raise HTTPException(403, "Come through the proxy, or add yours to console.proxies.")

    def _require_our_name(self, request: Request) -> None:
        """Against DNS rebinding, which an address cannot do: monitors may use any."""
        name, settings = "", self._settings
        with suppress(ValueError):
            name = urlsplit(f"//{request.headers.get('host', '')}").hostname or ""
        is_monitor = request.scope["path"] in _FOR_MONITORS and ip_address_of(name)
        if not (is_loopback(name) or name in (*settings.names, settings.host) or is_monitor):
            raise HTTPException(400, "This is not one of the host names in console.names.")

    def _limited(self, request: Request, receive: Receive) -> Receive:
        limit, received = MAX_FORM_BYTES, 0
        refusal = HTTPException(413, f"A request may have {limit // 1024} kB.")
        if request.scope["path"].startswith(_TAKING_FILES) and not is_form(request):
            limit = int(self._settings.max_upload_mb * MB)
            refusal.detail = f"An upload may have {limit / MB:g} MB (console.max_upload_mb)."
        if int(request.headers.get("content-length", 0)) > limit:
            raise refusal

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:
                raise refusal
            return message

        return receive_within_limit


def is_form(request: Request) -> bool:
    """Such a body is read into memory before anyone is known."""
    return request.headers.get("content-type", "").startswith("application/x-www-form-urlencoded")


def _require_our_page(request: Request) -> None:
    """Another site may link to the console, and do nothing else."""
    headers = request.headers
    if request.method in SAFE_METHODS and headers.get("sec-fetch-mode") == "navigate":
        return
    origin = headers.get("origin")
    is_foreign = origin and origin.partition("://")[2].lower() != headers["host"].lower()
    if is_foreign or headers.get("sec-fetch-site") in {"cross-site", "same-site"}:
        raise HTTPException(403, "Requests from other sites are refused.")

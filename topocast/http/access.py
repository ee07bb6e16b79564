"""The one check of who may call a route. A refusal names the setting that would allow the call."""

from aiohttp import web

from topocast.config.settings import Http
from topocast.http.callers import CALLER, Caller, identify
from topocast.http.common import SERVICE, Handler, plain
from topocast.http.rights import Right, needed_for


@web.middleware
async def check_rights(request: web.Request, handler: Handler) -> web.StreamResponse:
    needed = needed_for(request.match_info.route)
    if needed is Right.NONE:
        return await handler(request)
    if needed is None:
        refusal = plain(403, "this route is not in the table of rights, so nobody may call it\n")
    elif request.method not in ("GET", "HEAD", "OPTIONS") and _is_cross_site(request):
        refusal = plain(403, "a browser sent this request from another site's page, so it may change nothing\n")
    else:
        caller = request[CALLER] = await identify(request)
        if caller.right >= needed:
            return await handler(request)
        refusal = _refusal(request, caller, needed)
    if request.body_exists:
        # A client that waits for `100 Continue` never sends the body, and its next request would be taken for it.
        refusal.force_close()
    return refusal


def who_may_write(http: Http) -> str:
    if http.token_file:
        return "whoever has the token from http.tokenFile"
    listed = ", ".join(map(str, http.operator_users)) or "none"
    return f"root, the server's own user and those in http.operatorUsers ({listed})"


def _is_cross_site(request: web.Request) -> bool:
    """Any page can make its visitor's browser post to us, as a local user or with a client certificate."""
    if (site := request.headers.get("Sec-Fetch-Site")) is not None:
        return site not in ("same-origin", "none")
    # Over plain HTTP a browser sends only Origin. Other programs send neither.
    origin = request.headers.get("Origin")
    return origin is not None and origin.partition("://")[2].lower() != request.host.lower()


def _refusal(request: web.Request, caller: Caller, needed: Right) -> web.Response:
    http = request.app[SERVICE].config.settings.http
    files = {"http.tokenFile": http.token_file}
    if needed is Right.READ:
        files["http.readTokenFile"] = http.read_token_file
    tokens = " or ".join(key for key, file in files.items() if file)
    if caller.has_token:
        return plain(403, "the token from http.readTokenFile may only read; this needs the one from http.tokenFile\n")
    if tokens:
        return _challenge(request, tokens, is_wrong=caller.sent_token)
    who = "this server's own users" if needed is Right.READ else who_may_write(http)
    return plain(
        403,
        f"this route is open only to {who}, at localhost and through no proxy; to let others in, "
        f"set {' or '.join(files)} and send that token, or set http.anonymous: {needed.name.lower()}\n",
    )


def _challenge(request: web.Request, tokens: str, *, is_wrong: bool) -> web.Response:
    cause = "the token is wrong: " if is_wrong else ""
    response = plain(
        401,
        f"{cause}this route needs the bearer token from {tokens}; "
        "in a browser, type the token in the password field, with any user name\n",
    )
    response.headers.add("WWW-Authenticate", 'Bearer error="invalid_token"' if is_wrong else "Bearer")
    # A browser cannot be told to send a bearer token, but it will ask for a password.
    # The page's own calls must see the 401, which a browser would hold back behind its login box.
    if "X-Requested-With" not in request.headers:
        response.headers.add("WWW-Authenticate", 'Basic realm="topocast: any name, and the token as password"')
    return response

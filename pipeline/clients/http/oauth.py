"""OAuth 2's client credentials grant, and OpenID Connect's way to find its endpoint."""

from collections.abc import Sequence
from typing import Literal
from urllib.parse import quote_plus

from msgspec import Struct

from pipeline.clients.http.api import Api, HttpError
from pipeline.clients.http.auth import Token, basic
from pipeline.clients.http.urls import check_url

# Where the client's ID and secret go. Servers differ, so `auto` tries the header and then the form.
AuthStyle = Literal["auto", "header", "params"]


class _Grant(Struct, frozen=True):
    access_token: str
    expires_in: float | None = None


class _Issuer(Struct, frozen=True):
    token_endpoint: str


async def client_token(
    endpoint: Api, client_id: str, secret: str, scopes: Sequence[str], style: AuthStyle = "auto"
) -> Token:
    form = {"grant_type": "client_credentials"} | ({"scope": " ".join(scopes)} if scopes else {})
    api = endpoint
    if style == "params":
        form |= {"client_id": client_id, "client_secret": secret}
    else:
        api = endpoint.using(basic(quote_plus(client_id), quote_plus(secret)))
    try:
        grant = await api.post("", _Grant, form=form)
    except HttpError as error:
        if style != "auto" or error.reply.status not in (400, 401, 403):
            raise
        return await client_token(endpoint, client_id, secret, scopes, "params")
    return Token(grant.access_token, grant.expires_in or None)


async def token_endpoint(issuer: Api) -> str:
    url = (await issuer.get(".well-known/openid-configuration", _Issuer)).token_endpoint
    check_url(url, "the issuer's token_endpoint", https=True)
    return url

"""The ways in which provider `http` can log in."""

from functools import partial

from msgspec.structs import replace

from pipeline.clients.http import Api, Auth, Login, StaticAuth, Token, basic, bearer
from pipeline.clients.http.oauth import client_token
from pipeline.errors import InputError, UpstreamError
from pipeline.runtime.components import ProviderContext
from pipeline.text import quoted
from stages.discovery.providers.clouds.http.items import text_at
from stages.discovery.providers.clouds.http.params import Authentication, BearerLogin
from stages.discovery.providers.rest import (
    ClientCredentials,
    KeyCredentials,
    PasswordCredentials,
    TokenCredentials,
    credentials_of,
)


def auth_of(chosen: Authentication, api: Api, context: ProviderContext) -> Auth:
    if chosen.type == "basic":
        user = credentials_of(context, PasswordCredentials)
        return basic(user.username, user.password)
    if chosen.type == "apiKey":
        return StaticAuth({chosen.header_name: credentials_of(context, KeyCredentials).api_key.strip()})
    if oauth := chosen.oauth2:
        client = credentials_of(context, ClientCredentials)
        endpoint = replace(api, url=oauth.token_url)
        fetch = partial(client_token, endpoint, client.client_id, client.client_secret, oauth.scopes, oauth.auth_style)
        return Login(api.clients, (oauth, client), fetch)
    if login := chosen.bearer:
        if not context.credentials:
            raise InputError("auth.bearer needs credentials to send, from credentialsPath or provider.creds")
        secrets = credentials_of(context, dict[str, str])
        return Login(api.clients, (login, secrets), partial(_log_in, replace(api, url=login.url), login, secrets))
    if chosen.type == "bearer":
        return bearer(credentials_of(context, TokenCredentials).token)
    return StaticAuth({})


async def _log_in(api: Api, login: BearerLogin, secrets: dict[str, str]) -> Token:
    if login.encoding == "form":
        reply = await api.send(login.method, form=secrets)
    else:
        reply = await api.send(login.method, json=secrets)
    if not (token := text_at(api.decode(reply, object), login.token_pointer, "auth.bearer.tokenPointer")):
        message = f"the login's reply has no token at {quoted(login.token_pointer)}; check auth.bearer.tokenPointer"
        raise UpstreamError(message, transient=False)
    return Token(token)

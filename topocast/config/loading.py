"""Loads a config file and the files that it names."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from msgspec import Struct

from pipeline.clients import Clients
from pipeline.clients.files import name_of, read_argument, read_bytes
from pipeline.errors import InputError
from pipeline.formats.documents import MAX_DOCUMENT_BYTES, load_document
from pipeline.formats.params import convert
from pipeline.secrets import protect_credentials
from pipeline.state.backend import FileBackend
from pipeline.state.history import History
from pipeline.state.lock import lock_state
from pipeline.state.store import StateStore
from topocast.config.settings import Settings

DEFAULT_PATHS = (Path("/etc/topocast/config.yaml"), Path("/etc/topograph/topograph-config.yaml"))

# The variables that a config has replaced, as they were, so that a reload starts from the same ones.
_replaced_variables: dict[str, str | None] = {}


class Config(Struct, frozen=True):
    settings: Settings
    # Relative paths count from this file's folder.
    path: Path
    credentials: dict[str, Any] | None = None
    unknown_keys: tuple[str, ...] = ()
    # By provider ID, for those that have a credentials file of their own.
    provider_credentials: dict[str, dict[str, Any]] = {}

    def credentials_for(self, provider: str) -> dict[str, Any] | None:
        return self.provider_credentials.get(provider, self.credentials)

    def resolve(self, name: str) -> Path:
        return self.path.absolute().parent / name

    @property
    def model_dir(self) -> Path | None:
        return self.resolve(self.settings.model_dir) if self.settings.model_dir else None

    def own_files(self) -> dict[str, Path]:
        """The files that no sink may write, by what messages call them."""
        names = {"the stateFile": self.settings.state_file, "the credentials file": self.settings.credentials_path}
        names |= {"the token": self.settings.http.token_file, "the read token": self.settings.http.read_token_file}
        names |= {f"the credentials file of {one.id}": one.credentials_path for one in self.settings.provider_entries}
        return {"the config": self.path} | {what: self.resolve(name) for what, name in names.items() if name}

    def state_store(self, clients: Clients, *, read_only: bool = False) -> StateStore:
        """Raises if it is to be written, and another server has the file."""
        if name := self.settings.state_config_map:
            from pipeline.state.config_map import ConfigMapBackend

            history = History()
            return StateStore(
                ConfigMapBackend(clients, name, None if read_only else history), history=history, read_only=read_only
            )
        path = self.state_path()
        if not read_only:
            lock_state(path, self.settings.leader_election.lease)
        return StateStore(
            FileBackend(path), history=History(path.with_name(f"{path.name}.history")), read_only=read_only
        )

    async def installation(self, clients: Clients) -> str:
        """A digest of the lease or the state ConfigMap with its namespace, or else of the state's path."""
        from hashlib import sha256

        if name := self.settings.leader_election.lease or self.settings.state_config_map:
            from pipeline.clients.kubernetes.client import kube_client

            place = f"{(await kube_client(clients)).namespace}/{name}"
        else:
            place = os.path.normpath(self.state_path())  # noqa: ASYNC240
        return sha256(os.fsencode(place)).hexdigest()[:10]

    def state_path(self) -> Path:
        if self.settings.state_file:
            return self.resolve(self.settings.state_file)
        from hashlib import sha256

        home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111
        folder = os.environ.get("STATE_DIRECTORY", "").split(":")[0] or Path(home, "topocast")
        # Links are not followed: a mounted ConfigMap's real path changes with every edit.
        digest = sha256(os.fsencode(os.path.normpath(self.path.absolute()))).hexdigest()[:12]
        return Path(folder, f"{self.path.stem[:100]}-{digest}.json")


@contextmanager
def blamed_on(place: object) -> Iterator[None]:
    """Put the file or key `place` in front of any complaint about the input."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{place}: {error}", status=error.status) from error


def find_config(given: Path | None) -> Path:
    if found := given or next((path for path in DEFAULT_PATHS if path.exists()), None):
        return found
    raise InputError(f"there is no config at {' or '.join(map(str, DEFAULT_PATHS))}; name one with -c FILE")


def load_config(path: Path) -> Config:
    """For a server, which reads it again whenever it changes."""
    return _config_of(_load(path), path)


def load_config_once(given: Path | None) -> Config:
    """For a one-off command, whose config may come through a pipe."""
    name = name_of(path := find_config(given))
    return _config_of(load_document(read_argument(path, MAX_DOCUMENT_BYTES), name), Path(name))


def _config_of(document: Any, path: Path) -> Config:
    unknown: list[str] = []
    with blamed_on(path):
        if document is None:
            raise InputError("the file is empty")
        settings = convert(document, Settings, unknown=unknown)
        credentials = None
        if settings.credentials_path:
            with blamed_on("credentialsPath"):
                credentials = _load_credentials(path.absolute().parent / settings.credentials_path)
        own = {}
        for index, entry in enumerate(settings.provider_entries):
            if entry.credentials_path:
                with blamed_on(f"providers[{index}].credentialsPath"):
                    own[entry.id] = _load_credentials(path.absolute().parent / entry.credentials_path)
    return Config(settings, path, credentials, tuple(unknown), own)


def _load(path: Path) -> Any:
    return load_document(read_bytes(path, MAX_DOCUMENT_BYTES), str(path))


def _load_credentials(path: Path) -> dict[str, Any]:
    credentials = convert(_load(path) or {}, dict[str, Any], str(path), secret=True)
    protect_credentials(credentials, configured=True)
    return credentials


def apply_environment(settings: Settings) -> None:
    """Put `env` and `kubeClient` into the process's environment. `PATH` is added to, as in Topograph."""
    for name, original in _replaced_variables.items():
        if original is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = original
    _replaced_variables.clear()
    limits = {"KUBE_QPS": settings.kube_client.qps, "KUBE_BURST": settings.kube_client.burst}
    for name, value in (settings.env | {name: str(limit) for name, limit in limits.items() if limit}).items():
        _replaced_variables[name] = original = os.environ.get(name)
        os.environ[name] = f"{original}{os.pathsep}{value}" if name == "PATH" and original else value

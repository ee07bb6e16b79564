"""A change to a file, such as a saved capture."""

from collections.abc import Callable

from pipeline.clients.files import watch_file
from pipeline.formats.params import Params
from pipeline.runtime.components import Source


class FileParams(Params, frozen=True):
    path: str


class FileSource(Source[FileParams]):
    async def watch(self, notify: Callable[[str], None]) -> None:
        file = self.context.files.input(self.params.path)
        if file.path:
            await watch_file(file.path, lambda: notify(f"{file.name} changed"))

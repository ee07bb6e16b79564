import pytest

from tests.support.driver import BACKEND_OPTIONS, open_site


@pytest.fixture
def anyio_backend():
    return "asyncio", BACKEND_OPTIONS


@pytest.fixture
async def site(tmp_path):
    async with open_site(tmp_path) as site:
        yield site

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.rig.debian import base_root, require
from tests.shipping.common import DEMO_RESULT, run, slow
from tests.support.program import ROOT
from topocast import __version__

AUTHORITIES = "/etc/ssl/certs/ca-certificates.crt"


def test_the_image_is_labelled_with_this_version():
    assert re.search(r"^ARG VERSION=(.*)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)[1] == __version__


@pytest.fixture
def buildah(tmp_path):
    require("buildah")
    store = ["--root", tmp_path / "store", "--runroot", tmp_path / "run", "--storage-driver", "vfs"]
    yield lambda *words: run("nice", "buildah", *store, *words, env={"BUILDAH_ISOLATION": "chroot"}).strip()
    shutil.rmtree(tmp_path / "store", ignore_errors=True)


@slow
@pytest.mark.timeout(1800)
def test_the_image_builds_and_runs_the_demo_as_its_own_user(buildah, tmp_path):
    base = buildah("from", "scratch")
    buildah("add", base, base_root(), "/")
    buildah("commit", "--rm", base, "localhost/base")
    # This machine may trust a package mirror that the image does not.
    lent = [f"--volume={AUTHORITIES}:/run/authorities.crt:ro", "--build-arg", "PIP_CERT=/run/authorities.crt"]
    buildah("bud", "--pull-never", "--build-arg", "BASE=localhost/base", *lent, "-t", "localhost/topocast", ROOT)

    image = json.loads(buildah("inspect", "--type", "image", "localhost/topocast"))["OCIv1"]["config"]
    assert image["Cmd"] == ["serve"]
    assert image["Labels"]["org.opencontainers.image.version"] == __version__
    container = buildah("from", "--pull-never", "localhost/topocast")

    def inside(*command):
        return buildah("run", container, "--", *command)

    assert inside("id", "-u") == "65532"
    root = Path(buildah("mount", container))
    # With these closed to the user, nothing in the image is writable.
    for folder in ("tmp", "var/tmp"):
        (root / folder).chmod(0o555)
    assert DEMO_RESULT in inside(*image["Entrypoint"], "demo", "--once")
    inside(*image["Entrypoint"], "validate")
    assert inside("topograph", "-version") == f"Version: {__version__}"
    inside("python", "-c", "import aiobotocore, google.auth, nebius")
    assert "BUILD VERSION" in inside("sh", "-c", "ibnetdiscover --version 2>&1")
    assert inside("lldpctl", "-v")
    assert list(root.glob("opt/topocast/lib/*/site-packages/topocast/__pycache__/plugin.*.pyc"))
    print(run("du", "-sm", base_root(), root))

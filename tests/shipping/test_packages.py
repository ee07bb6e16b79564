"""The wheel, the sdist, the unit, the deb and the rpm, each tried away from the checkout."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.rig.debian import copy_of_base_root, require
from tests.shipping.common import DEMO_RESULT, run, slow
from tests.support.program import ROOT, TOPOCAST, topocast
from topocast import __version__

UV = Path(sys.executable).parent / "uv"
PACKAGES = ("topocast", "stages", "pipeline")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the sdist, so that it proves both."""
    folder = tmp_path_factory.mktemp("dist")
    run(UV, "build", "--python", sys.executable, "--out-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


def demo_after_installing(requirement, folder):
    run(UV, "venv", "--python", sys.executable, folder / "env")
    run(UV, "pip", "install", "--python", folder / "env", "-c", ROOT / "requirements/base.txt", requirement, cwd=folder)
    program, home = folder / "env/bin/topocast", {"HOME": str(folder)}
    assert run(program, "--version", cwd=folder) == f"Version: {__version__}\n"
    return run(program, "demo", "--once", cwd=folder, env=home)


def test_the_wheel_holds_every_file_of_the_packages_and_no_other(wheel):
    files = (path for package in PACKAGES for path in (ROOT / package).rglob("*"))
    wanted = {str(path.relative_to(ROOT)) for path in files if path.is_file() and "__pycache__" not in path.parts}
    with zipfile.ZipFile(wheel) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert held == wanted
    assert {"topocast/py.typed", "stages/discovery/providers/files/model/embedded/nvl72.yaml"} <= held
    assert any(name.endswith(".html") for name in held)


def test_the_demo_runs_from_the_wheel(wheel, tmp_path):
    assert DEMO_RESULT in demo_after_installing(wheel, tmp_path)


@slow
def test_the_demo_runs_from_a_git_url(tmp_path):
    assert DEMO_RESULT in demo_after_installing(f"git+{ROOT.as_uri()}", tmp_path)


def test_the_shell_completes_commands_and_options():
    def completions(line):
        words = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" ")), "_TOPOCAST_COMPLETE": "bash_complete"}
        return [row.partition(",")[2] for row in topocast(env=words).stdout.split()]

    assert completions("topocast val") == ["validate"]
    assert completions("topocast generate --format b") == ["block"]
    assert completions("topocast serve --con") == ["--config"]


def test_systemd_accepts_the_unit(tmp_path):
    require("systemd-analyze")
    unit = tmp_path / "topocast.service"
    unit.write_text((ROOT / "config/systemd/topocast.service").read_text().replace("/usr/bin/topocast", TOPOCAST))
    done = subprocess.run(["systemd-analyze", "verify", "--man=no", unit], capture_output=True, text=True, check=False)
    # An unknown key is only a warning.
    assert (done.returncode, [line for line in done.stderr.splitlines() if "topocast" in line]) == (0, [])


def test_the_default_configs_are_valid_with_their_suggestions_taken_up(tmp_path):
    host = ROOT / "config/packaging/config.yaml"
    head, _, suggested = host.read_text().partition("#\n# provider:")
    (tmp_path / "config.yaml").write_text(f"{head}provider:" + suggested.replace("\n# ", "\n"))
    for config in (host, ROOT / "config/packaging/image-config.yaml", tmp_path / "config.yaml"):
        done = topocast("validate", "-c", config)
        assert done.returncode == 0, done.stderr


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    require("micromamba", "dpkg-deb", "rpmbuild")
    paths = run("nice", ROOT / "scripts/package", tmp_path_factory.mktemp("packages")).split()
    print(run("du", "-m", *paths))
    return {Path(path).suffix: path for path in paths}


@pytest.fixture
def clean_root(tmp_path):
    yield copy_of_base_root(tmp_path / "root")
    shutil.rmtree(tmp_path / "root")


def inside(root, *command):
    variables = ["PATH=/usr/sbin:/usr/bin", "HOME=/root", "DEBIAN_FRONTEND=noninteractive"]
    return run("chroot", root, "env", "-i", *variables, *command)


def check_installed(root):
    assert not (root / "usr/bin/python3").exists()
    assert DEMO_RESULT in inside(root, "topocast", "demo", "--once")
    inside(root, "topocast", "validate")
    assert inside(root, "topograph", "-version") == f"Version: {__version__}\n"
    assert "-p" in inside(root, "/etc/topocast/create-topology-update-script.sh", "-h")
    inside(root, "/opt/topocast/bin/python3", "-c", "import aiobotocore.session, google.auth, nebius.sdk, re2")


@slow
@pytest.mark.timeout(1800)
def test_the_deb_works_in_a_clean_debian_root_and_leaves_nothing_behind(built, clean_root):
    shutil.copy(built[".deb"], clean_root / "topocast.deb")
    inside(clean_root, "apt-get", "update")
    inside(clean_root, "apt-get", "install", "-y", "--no-install-recommends", "/topocast.deb")

    check_installed(clean_root)
    authorities = "import ssl; print(len(ssl.create_default_context().get_ca_certs()))"
    assert int(inside(clean_root, "/opt/topocast/bin/python3", "-c", authorities)) > 0
    print(run("du", "-sm", clean_root / "opt/topocast"))

    inside(clean_root, "dpkg", "--purge", "topocast")
    assert not list(clean_root.glob("*/topocast"))


@slow
@pytest.mark.timeout(1800)
def test_the_rpm_works_in_a_clean_root(built, clean_root):
    run("rpm", "--root", clean_root, "--dbpath", "/var/lib/rpm", "--install", "--nodeps", built[".rpm"])
    check_installed(clean_root)

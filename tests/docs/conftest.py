import pytest

from tests.docs.reader import Reader
from tests.rig.control_plane import program
from tests.support.program import ROOT


@pytest.fixture
def reader(request, tmp_path, fake_command):
    reader = Reader(ROOT / request.param, tmp_path)
    fake_command("sudo", 'exec "$@"')
    yield reader
    reader.stop()
    assert not reader.waiting or not reader.has_begun


@pytest.fixture
def kubectl(cluster, fake_command):
    """The real kubectl and helm. No pod runs, so what `kubectl exec` would run in one runs here."""
    fake_command("helm", f'exec {program("helm")} "$@"')
    in_pod = 'case " $* " in *" exec "*) while [ "$1" != -- ]; do shift; done; shift; exec "$@";; esac'
    fake_command("kubectl", f'{in_pod}\nexec {program("kubectl")} "$@"')

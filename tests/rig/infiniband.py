"""A simulated InfiniBand fabric (ibsim) for the real ibnetdiscover to scan."""

import os
import shutil
import subprocess
import uuid

from tests.rig.processes import dismiss, on_exit
from tests.rig.provision import unavailable
from tests.support.program import eventually

_PORTS = 36


def _program(name):
    return shutil.which(name, path=f"{os.defpath}:/usr/sbin") or unavailable(
        name, "install the Debian packages ibsim-utils, infiniband-diags and opensm"
    )


class SimulatedFabric:
    """Runs a `tests.support.fabrics.Layout`, and puts on PATH an `ibnetdiscover` that scans it from $HOST."""

    def __init__(self, layout, folder, fake_command, narrow=()):
        """The adapters in `narrow`, such as `gpu001 mlx5_0`, train to one lane."""
        self._folder, self._ports, self._commands = folder, {}, 0
        self._log, self._scans = folder / "ibsim.log", folder / "scans.log"
        for adapter, switch in layout.adapters.items():
            self._connect(switch, " ".join(adapter))
        adapters = {" ".join(adapter) for adapter in layout.adapters}
        for one, other in layout.cables:
            self._connect(one, other)
        (folder / "fabric.net").write_text(
            "\n".join(
                (f'Hca 1 "{name}"\n' if name in adapters else f'Switch {_PORTS} "{name}"\n')
                + "".join(
                    f'[{port}] "{far}"[{far_port}]{" w=1" * (name in narrow or far in narrow)}\n'
                    for port, (far, far_port) in enumerate(ports, 1)
                )
                for name, ports in self._ports.items()
            )
        )
        self._scans.touch()
        self._socket = f"rig-{uuid.uuid4().hex[:12]}"
        self._fake_command = fake_command

    def take_over(self):
        """Make this the fabric that `ibnetdiscover` scans."""
        for tool in ("ibnetdiscover", "ibqueryerrors"):
            self._install(tool)

    def _install(self, tool):
        # The simulator's library leaves a folder in the working directory.
        self._fake_command(
            tool,
            f"""cd {self._folder}; echo "$HOST" >> {self._scans}
            grep -q "\\"$HOST mlx5_0\\"" fabric.net || {{ echo "iberror: failed: discover failed" >&2; exit 255; }}
            export IBSIM_SOCKNAME={self._socket} SIM_HOST="$HOST mlx5_0"
            exec {_program("ibsim-run")} {_program(tool)} "$@" """,
        )

    def __enter__(self):
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                ["stdbuf", "-oL", _program("ibsim"), "-s", "fabric.net"],
                cwd=self._folder,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env={"IBSIM_SOCKNAME": self._socket, "PATH": os.defpath},
            )
        self._watcher = on_exit("sh", "-c", f"kill -9 {self._process.pid} 2>/dev/null")
        self._wait_for_prompt()
        self.take_over()
        return self

    def __exit__(self, *_):
        dismiss(self._watcher)
        self._process.kill()
        self._process.communicate()

    @property
    def scans(self):
        """The host of each scan so far."""
        return self._scans.read_text().split()

    def unplug(self, host, device="mlx5_0"):
        self._console(f'Unlink "{host} {device}"[1]')

    def plug(self, host, switch, device="mlx5_0"):
        self._ports[switch].append(None)
        self._console(f'Link "{host} {device}"[1] "{switch}"[{len(self._ports[switch])}]')

    def assign_lids(self):
        """Counters are asked for by LID."""
        env = {"IBSIM_SOCKNAME": self._socket, "PATH": os.defpath, "OSM_TMP_DIR": ".", "OSM_CACHE_DIR": "."}
        command = [_program("ibsim-run"), _program("opensm"), "--once", "--log_file", "opensm.log"]
        subprocess.run(command, cwd=self._folder, env=env, check=True, capture_output=True, timeout=60)

    def set_symbol_errors(self, host, count, device="mlx5_0"):
        """At the switch's end of that adapter's cable, which is returned."""
        [(switch, port)] = self._ports[f"{host} {device}"]
        self._console(f'PerformanceSet "{switch}"[{port}] PortCounters.SymbolErrorCounter={count}')
        return switch, port

    def drop_packets(self, switch, percent=100):
        self._console(f'Error "{switch}" {percent}')

    def _connect(self, one, other):
        near, far = self._ports.setdefault(one, []), self._ports.setdefault(other, [])
        near.append((other, len(far) + 1))
        far.append((one, len(near)))

    def _console(self, line):
        self._commands += 1
        self._process.stdin.write(f"{line}\n".encode())
        self._process.stdin.flush()
        self._wait_for_prompt()

    def _wait_for_prompt(self):
        eventually(lambda: self._log.read_text().count("sim> ") > self._commands)

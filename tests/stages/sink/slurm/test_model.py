"""The model of Slurm's placement, beside the real slurmctld. TOPOCAST_MODEL_CASES=1000 runs the long form."""

import os
import random
import re
from datetime import datetime, timedelta

import pytest
import yaml

from pipeline.formats.slurm_topology import read_sections
from pipeline.model.hostlist import compress
from stages.sink.slurm.placement import placer
from tests.rig.slurm import Slurmctld

CASES = int(os.environ.get("TOPOCAST_MODEL_CASES", "50"))
SEED = int(os.environ.get("TOPOCAST_MODEL_SEED", "1"))
# Each case has a topology, a partition and nodes of its own, so that one controller serves many.
BATCH = 50


class Case:
    def __init__(self, chance, number):
        self.name, self.hosts, self._chance = f"c{number}", [], chance
        is_tree = chance.random() < 0.25
        self.item = {"topology": self.name, **(self._tree() if is_tree else self._blocks())}
        self._take(chance.choice([0, 0, 0, 2]))
        share = chance.choice([0, 0, 0.1, 0.3])
        unfree = [host for host in self.hosts if chance.random() < share][: len(self.hosts) - 1]
        self.busy, self.drained = unfree[::2], unfree[1::2]
        self.free = set(self.hosts) - set(unfree)
        self.size, self.segment = chance.randint(1, len(self.free)), 0
        if not is_tree and chance.random() < 0.3:
            self.segment = chance.randint(1, 9)
            self.size = max(self.size // self.segment, 1) * self.segment

    def _take(self, count):
        self.hosts += (names := [f"{self.name}n{len(self.hosts) + at:02}" for at in range(count)])
        return {"nodes": compress(names)} if names else {}

    def _blocks(self):
        chance, base = self._chance, self._chance.randint(2, 6)
        counts = [base, *chance.choices([base, base - 1, base + 1, 1, 0], [8, 3, 1, 1, 2], k=chance.randint(0, 10))]
        chance.shuffle(counts)
        levels = [0, *sorted(chance.sample(range(1, 5), chance.randint(0, 3)))]
        blocks = [{"block": f"b{at}", **self._take(count)} for at, count in enumerate(counts)]
        return {"block": {"block_sizes": [base << level for level in levels], "blocks": blocks}}

    def _tree(self):
        chance = self._chance
        counts = [chance.randint(1, 8), *(chance.randint(0, 8) for _ in range(chance.randint(0, 6)))]
        switches = [{"switch": f"l{at}", **self._take(count)} for at, count in enumerate(counts)]
        below = [switch["switch"] for switch in switches]
        for tier in "st"[: chance.randint(0, 2)]:
            groups = {}
            for name in below:
                groups.setdefault(f"{tier}{chance.randint(0, 1)}", []).append(name)
            switches += [{"switch": name, "children": ",".join(names)} for name, names in groups.items()]
            below = list(groups)
        return {"tree": {"switches": switches}}

    def by_model(self):
        (section,) = read_sections(yaml.safe_dump([self.item], sort_keys=False), is_yaml=True)
        return all(placer(section, hosts).take(self.size, self.segment) for hosts in (self.hosts, self.free))

    def by_slurm(self, slurm):
        options = [f"--partition={self.name}", *([f"--segment={self.segment}"] if self.segment else [])]
        said = slurm.run("sbatch", "--test-only", f"-N{self.size}", *options, "--wrap", "true", check=False).stderr
        found = re.search(r"to start at (\S+) .* on nodes (\S+)", said)
        assert found or "allocation failure" in said, said
        # The busy nodes' jobs have no end, so a job that needs one of them starts in a year.
        return bool(found) and datetime.fromisoformat(found[1]) < datetime.now() + timedelta(days=2)

    def __str__(self):
        return f"{self.item}, busy {self.busy}, drained {self.drained}: -N{self.size} --segment={self.segment}"


def misses_in(cases, folder):
    items = [{"topology": "flat", "cluster_default": True, "flat": True}, *(case.item for case in cases)]
    folder.mkdir()
    (folder / "topology.yaml").write_text(yaml.safe_dump(items, sort_keys=False))
    partitions = {case.name: f"Nodes={compress(case.hosts)} Topology={case.name}" for case in cases}
    with Slurmctld(folder, [host for case in cases for host in case.hosts], partitions=partitions) as slurm:
        slurm.occupy([host for case in cases for host in case.busy])
        drained = compress(host for case in cases for host in case.drained)
        slurm.run("scontrol", "update", f"NodeName={drained}", "State=DRAIN", "Reason=test")
        answers = [(case, case.by_slurm(slurm)) for case in cases]
    assert 0.2 < sum(starts for _, starts in answers) / len(cases) < 0.9
    return [f"Slurm says {starts} of {case}" for case, starts in answers if starts != case.by_model()]


@pytest.mark.timeout(120 + CASES)
def test_the_model_and_slurmctld_agree_on_whether_a_job_starts(tmp_path):
    chance = random.Random(SEED)
    cases = [Case(chance, number) for number in range(CASES)]
    misses = [miss for at in range(0, CASES, BATCH) for miss in misses_in(cases[at : at + BATCH], tmp_path / str(at))]
    print(f"{len(misses)} of {CASES} differ", *misses, sep="\n")
    assert len(misses) <= CASES * 0.005

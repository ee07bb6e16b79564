"""Sound fabrics of many shapes raise no alarm, and faults put into them are found at their ports."""

import random

from tests.support.halls import Hall, ends_of
from tests.support.inspection import faults_of

SEEDS = range(70)


def sound_hall(rng):
    shape = rng.choice(["rails", "rails", "one rail", "director", "three tiers"])
    size = rng.choice([4, 8, 12])
    pods = [
        [size - rng.choice([0, 0, 1]) for _ in range(rng.randint(3, 4))]
        for _ in range(1 + 2 * (shape == "three tiers"))
    ]
    hall = Hall.built(
        pods,
        rails=1 if shape == "one rail" else rng.choice([2, 4, 4, 8]),
        spines=rng.randint(2, 4),
        width=rng.randint(1, 3),
        cores=rng.randint(2, 4),
        per_rail=rng.random() < 0.5,
        director=rng.choice([18, 20]) if shape == "director" else 0,
        older=rng.choice([(), (), (1,), (2, 3)]),
    )
    candidates = [wire for wire in hall.wires if "/" not in wire.lower]
    if rng.random() < 0.5:
        hall.add_service_hosts()
    return hall, candidates


def inject(hall, candidates, rng):
    """Each fault as the ends at which it may be reported. A host gets at most one."""
    faults, touched = [], set()
    budget = max(1, int(len(hall.wires) * rng.uniform(0.01, 0.03)))
    for wire in rng.sample(candidates, budget):
        if (wire.host or wire) in touched or len(faults) >= budget:
            continue
        touched.add(wire.host or wire)
        others = [other for other in candidates if wire.host and other.host == wire.host and other is not wire]
        unit, _, rail = wire.upper.rpartition("-")
        elsewhere = sorted(
            {w.upper for w in candidates if w.host and w.upper.endswith(rail) and unit + "-" not in w.upper}
        )
        kinds = ["narrow", "slow", *["gone"] * (not wire.host), *["gone", "swapped", "doubled"] * bool(others)]
        match rng.choice([*kinds, *["stray"] * (len(others) > 2)]):
            case "narrow":
                wire.rate = "1" + wire.rate[1:]
            case "slow":
                wire.rate = rng.choice(["4xEDR", "4xSDR", "2" + wire.rate[1:]])
            case "gone":
                hall.wires.remove(wire)
            case "swapped":
                hall.cross(wire, other := rng.choice(others))
                faults.append(other.ends())
            case "doubled":
                hall.move(wire, rng.choice(others).upper)
            case "stray":
                hall.move(wire, rng.choice(elsewhere))
        faults.append(wire.ends())
    return faults


def test_a_sound_fabric_has_no_fault():
    assert {seed: found for seed in SEEDS if (found := faults_of(sound_hall(random.Random(seed))[0]))} == {}


def score(seeds):
    injected, missed, reported, false = 0, [], 0, []
    for seed in seeds:
        rng = random.Random(seed)
        hall, candidates = sound_hall(rng)
        faults, problems = inject(hall, candidates, rng), faults_of(hall)
        named = set().union(*map(ends_of, problems))
        injected, reported = injected + len(faults), reported + len(problems)
        # Which line board a missing cable led to cannot be told, so there the leaf's port is enough.
        missed += [(seed, ends) for ends in faults if not {end for end in ends if "/" not in end[0]} <= named]
        false += [(seed, problem.message) for problem in problems if ends_of(problem).isdisjoint(set().union(*faults))]
    return injected, missed, reported, false


def test_faults_are_found_at_their_ports_and_few_are_false():
    injected, missed, reported, false = score(SEEDS)
    assert injected > 300
    assert len(missed) <= injected / 100, missed
    assert len(false) <= reported / 100, false

"""`topocast capacity`: which domains and switches have room for a job."""

import gc
from functools import partial

import click
from msgspec.structs import replace

from pipeline.clients import Clients, slurm_workload
from pipeline.model.workload import SCHEDULER_NAMES, NodeState, Scheduler
from topocast.cli.common import reported_errors, run_with_clients
from topocast.cli.origin import Origin, origin_options
from topocast.cli.scheduling import (
    first_answer,
    in_scheduler_names,
    load_site,
    named_scheduler,
    require_common_nodes,
    scheduler_option,
    slurm_view,
)
from topocast.reports.capacity import Capacity
from topocast.reports.capacity_text import capacity_lines
from topocast.reports.terminal import print_json, print_lines, progress


@click.command("capacity")
@origin_options
@scheduler_option
@click.option("--fit", type=click.IntRange(min=1), metavar="N", help="List where N whole nodes fit now.")
@click.option("--segment", type=click.IntRange(min=1), metavar="N", help="Count the whole segments of N free nodes.")
@click.option("--partition", metavar="NAME", help="Count only the nodes of this Slurm partition.")
@click.option("--selector", metavar="LABELS", help="Count only the Kubernetes Nodes with these labels.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def command(
    *,
    origin: Origin,
    scheduler: Scheduler | None,
    fit: int | None,
    segment: int | None,
    partition: str | None,
    selector: str | None,
    as_json: bool,
) -> None:
    """Show the healthy and the free nodes of each NVLink domain and each switch, and write nothing.

    The topology is that of INPUT, of a config or of a running server. The scheduler is asked with your own Slurm
    commands or kubeconfig.
    """
    scheduler = named_scheduler(
        scheduler, {"--partition": (partition, "slurm"), "--selector": (selector, "kubernetes")}
    )
    if fit and segment and fit % segment:
        raise click.UsageError(f"--fit {fit} is not a whole number of segments of {segment}")
    # Nearly everything made here lives until the process ends.
    gc.disable()
    with reported_errors():
        with progress(origin.activity()):
            capacity = run_with_clients(partial(_survey, origin, scheduler, partition or selector, fit or segment))
        report = capacity.report(fit, segment)
        if as_json:
            print_json(report)
        else:
            print_lines(capacity_lines(capacity, report, fit))


async def _survey(
    origin: Origin, named: Scheduler | None, part: str | None, job: int | None, clients: Clients
) -> Capacity:
    """`part` is a partition or a label selector, whichever the named scheduler has. `job` is any size asked about."""
    site = await load_site(origin, named, clients)

    async def ask(scheduler: Scheduler) -> Capacity:
        view = None
        if scheduler == "slurm":
            states = await slurm_workload.node_states(part)
            if job:
                states = _for_gpu_jobs(states)
                view = await slurm_view(states, [name.strip() for name in (part or "").split(",")])
        else:
            from pipeline.clients.kubernetes import workload

            states = await workload.node_states(clients, site.topology, site.startup_taints, part)
        topology = in_scheduler_names(site.topology, {name: state.host for name, state in states.items()})
        whose = f"the nodes of {part or SCHEDULER_NAMES[scheduler]}"
        # Slurm has an answer for a partition that is not on the fabric too.
        if not (part and view):
            require_common_nodes(topology, list(states), whose)
        return Capacity(topology, scheduler, states, narrowed=part is not None, slurm=view)

    return await first_answer(site.schedulers, ask)


def _for_gpu_jobs(states: dict[str, NodeState]) -> dict[str, NodeState]:
    if not any(state.has_gpus for state in states.values()):
        return states
    return {name: one if one.has_gpus else replace(one, obstacle="has no GPU") for name, one in states.items()}

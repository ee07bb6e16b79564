"""`topocast spread`: how far a job is scattered, and the best order for its hosts."""

import gc
import os
from collections.abc import Sequence
from functools import partial

import click
from msgspec import Struct
from msgspec.structs import replace

from pipeline.clients import Clients, slurm_workload
from pipeline.errors import InputError
from pipeline.model.topology import Topology
from pipeline.model.workload import Job, NodeState, Scheduler
from pipeline.telemetry.logs import log
from pipeline.text import counted, one_line, quoted, some
from topocast.cli.common import reported_errors, run_with_clients
from topocast.cli.origin import Origin, origin_options
from topocast.cli.scheduling import (
    Site,
    first_answer,
    in_scheduler_names,
    load_site,
    named_scheduler,
    require_common_nodes,
    scheduler_option,
    slurm_view,
    with_slurm_hosts,
)
from topocast.feed.node_lists import listed_nodes
from topocast.reports.hostfile import ordered_hosts
from topocast.reports.levels import places_of
from topocast.reports.outline import host_list
from topocast.reports.spread import Spread, SpreadReport
from topocast.reports.spread_pending import nodes_needed, why_pending
from topocast.reports.spread_text import job_list_lines, spread_lines
from topocast.reports.starting import SlurmView, Wait
from topocast.reports.terminal import print_json, print_lines, progress


class _Question(Struct, frozen=True):
    """With no job, pods or hosts, it is about every running job."""

    job: str | None
    pods: str | None
    namespace: str | None
    hosts: str | None

    @property
    def subjects(self) -> int:
        return sum(subject is not None for subject in (self.job, self.pods, self.hosts))


@click.command("spread")
@origin_options
@scheduler_option
@click.option("--job", metavar="ID", help="A Slurm job. Default: $SLURM_JOB_ID.")
@click.option("--pods", metavar="SELECTOR", help="The pods with these labels, such as job-name=train.")
@click.option("-n", "--namespace", metavar="NAME", help="Where those pods are. Default: any namespace.")
@click.option("--hosts", metavar="HOSTLIST", help="Nodes such as 'gpu[01-16]', or @FILE. No scheduler is asked.")
@click.option("--format", "form", type=click.Choice(("text", "json", "hostfile")), help="Default: text.")
@click.option("--tasks-per-node", type=click.IntRange(1, 4096), metavar="N", help="List each host N times.")
@click.option("--json", "as_json", is_flag=True, help="Short for --format json.")
def command(
    *,
    origin: Origin,
    scheduler: Scheduler | None,
    job: str | None,
    pods: str | None,
    namespace: str | None,
    hosts: str | None,
    form: str | None,
    tasks_per_node: int | None,
    as_json: bool,
) -> None:
    """Show how many domains and switches a job spans, beside the fewest that it needs, and write nothing.

    With no job, pods or hosts, list the running jobs, worst first. --format hostfile prints a job's nodes in an order
    that makes neighbouring ranks neighbours on the fabric. For a pending job or pending pods, say whether the topology
    is why.
    """
    if as_json and form not in (None, "json"):
        raise click.UsageError(f"--json and --format {form} exclude each other")
    form = "json" if as_json else form or "text"
    question = _Question(job and job.strip(), pods, namespace, hosts)
    if not question.subjects and scheduler != "kubernetes":
        question = replace(question, job=os.environ.get("SLURM_JOB_ID") or None)
    if question.subjects > 1:
        raise click.UsageError("give only one of --job, --pods and --hosts")
    if namespace is not None and pods is None:
        raise click.UsageError("--namespace goes with --pods")
    if form == "hostfile" and not question.subjects:
        raise click.UsageError("a hostfile is for one job; give --job, --pods or --hosts, or run this inside a job")
    if tasks_per_node and form != "hostfile":
        raise click.UsageError("--tasks-per-node goes with --format hostfile")
    scheduler = named_scheduler(scheduler, {"--job": (question.job, "slurm"), "--pods": (pods, "kubernetes")})
    # Nearly everything made here lives until the process ends.
    gc.disable()
    with reported_errors():
        with progress(origin.activity()):
            site, jobs = run_with_clients(partial(_find, origin, scheduler, question))
        if question.subjects:
            _print_job(site, jobs[0], form, tasks_per_node or 1)
        elif form == "json":
            print_json(Spread(site.topology).ranked(jobs))
        else:
            print_lines(job_list_lines(Spread(site.topology).ranked(jobs)))


async def _find(
    origin: Origin, named: Scheduler | None, question: _Question, clients: Clients
) -> tuple[Site, Sequence[Job]]:
    site = await load_site(origin, named, clients)
    if question.hosts is not None:
        try:
            hosts = dict.fromkeys(listed_nodes(question.hosts), "")
        except InputError as error:
            raise InputError(f"--hosts: {str(error).removeprefix('--nodes: ')}") from error
        return replace(site, topology=in_scheduler_names(site.topology, hosts)), [Job("", list(hosts))]

    async def ask(scheduler: Scheduler) -> tuple[Site, Sequence[Job]]:
        jobs = await (_slurm_jobs(question) if scheduler == "slurm" else _kubernetes_jobs(question, clients))
        names = {name: "" for job in jobs for name in (job.gangs and job.gangs[0].rooms) or job.nodes}
        view = await _slurm_view(jobs[0], site.topology) if question.job else None
        if scheduler == "slurm" and not names.keys() <= site.topology.nodes.keys():
            return Site(await with_slurm_hosts(site.topology), [scheduler], view), jobs
        return Site(in_scheduler_names(site.topology, names), [scheduler], view), jobs

    return await first_answer(site.schedulers, ask)


async def _slurm_view(job: Job, topology: Topology) -> SlurmView | None:
    """It explains a pending job, and gives the blocks for advice to one that spans several domains."""
    if job.pending:
        return await SlurmView.ask(await slurm_workload.node_states(), job.pending.partitions)
    domains = {place.domain for place in places_of(topology, job.nodes)}
    return await slurm_view(dict.fromkeys(job.nodes, NodeState()), ()) if len(domains) > 1 else None


async def _slurm_jobs(question: _Question) -> Sequence[Job]:
    return [await slurm_workload.find_job(question.job)] if question.job else await slurm_workload.running_jobs()


async def _kubernetes_jobs(question: _Question, clients: Clients) -> Sequence[Job]:
    if question.pods:
        from pipeline.clients.kubernetes.gangs.finding import find_job

        return [await find_job(clients, question.pods, question.namespace)]
    from pipeline.clients.kubernetes.workload import running_jobs

    return await running_jobs(clients)


def _print_job(site: Site, job: Job, form: str, tasks_per_node: int) -> None:
    topology = site.topology
    if job.pending and site.slurm:
        _print_pending(job, job.pending.nodes, site.slurm.why_pending(job.pending), form)
        return
    if job.warning:
        log.warning(job.warning)
    # A launcher may already run on a Node that is not on the fabric.
    if job.gangs and topology.nodes.keys().isdisjoint(job.nodes):
        waiting = replace(job, warning=f"the job {quoted(job.id)} is pending")
        _print_pending(waiting, nodes_needed(job.gangs), why_pending(topology, job.gangs), form)
        return
    if form == "hostfile":
        # A job must still start when its nodes have no place.
        _warn_of_unplaced(topology, job, "listed last")
        print_lines(host for host in ordered_hosts(topology, job.nodes) for _ in range(tasks_per_node))
        return
    _warn_of_unplaced(topology, job, "left out of the spans")
    require_common_nodes(topology, job.nodes, "these nodes")
    report = Spread(topology, map(len, site.slurm.blocks() if site.slurm else ())).report(job, site.schedulers)
    if job.gangs:
        report = replace(report, pending=why_pending(topology, job.gangs))
    if form == "json":
        print_json(report)
    else:
        print_lines(spread_lines(topology, report))


def _print_pending(job: Job, size: int, wait: Wait, form: str) -> None:
    if form == "hostfile":
        raise InputError(f"{job.warning}, so it has no nodes")
    if form == "json":
        print_json(SpreadReport(job.id, job.name, job.owner, size, {}, (), (), {}, (), (), wait))
    else:
        print_lines([[(f"Job {one_line(job.id)}: {counted(size, 'node')}, pending", "bold")], "", wait.reason])


def _warn_of_unplaced(topology: Topology, job: Job, consequence: str) -> None:
    if names := [name for name in job.nodes if name not in topology.nodes]:
        unplaced = topology.unplaced
        reasons = {unplaced[name].reason if name in unplaced else "not in the topology" for name in names}
        count = counted(len(names), "unplaced node")
        log.warning(f"{count}, {consequence}: {host_list(names)} ({some(sorted(reasons), 2)})")

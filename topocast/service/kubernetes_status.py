"""Shows the server's status to those who have only kubectl."""

from topocast.service.service import Service


async def publish_status(service: Service) -> None:
    """Runs on the leader, for as long as it has one config, if that sets `statusConfigMap`."""

"""What the stages share: the topology model, messages, component contracts, supervision and clients."""

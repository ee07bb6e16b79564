"""What the Kubernetes engines share: each says what it wants, and these plan and make the writes."""

"""One module for each cloud provider, named after it. Its class `Fake` joins the contract test."""

"""What several of the agent's processes use. It imports none of the other packages."""

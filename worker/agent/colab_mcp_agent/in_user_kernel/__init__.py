"""Scripts whose text is sent to a user's kernel. They import nothing of the agent."""

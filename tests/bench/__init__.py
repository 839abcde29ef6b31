"""The benchmark: drives an MCP server against the stand-in, over a link with a set delay."""

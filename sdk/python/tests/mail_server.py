"""An MCP server with one tool, named by its argument."""

import sys

from mcp.server.mcpserver import MCPServer

server = MCPServer("mail", log_level="CRITICAL")


@server.tool(name=sys.argv[1])
def send(to: str) -> str:
    """Send a mail."""
    if to == "broken":
        raise ConnectionError
    return f"sent to {to}"


server.run()

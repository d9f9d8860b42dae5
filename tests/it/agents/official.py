"""The official Python MCP SDK as the proxy's agent, and as a streamable HTTP server behind it.

official.py serve                       prints the server's URL, and serves
official.py MODE SERVER_JSON STEPS_JSON takes each step through the server, and prints what came of it
"""

import asyncio
import json
import socket
import sys

import uvicorn
from mcp import Client, StdioServerParameters
from mcp.server.mcpserver import Context, MCPServer


def serve():
    server = MCPServer("notes", log_level="ERROR")
    notes = []

    @server.tool()
    def add_note(text: str, context: Context) -> str:
        notes.append(f"{text} with {context.request_context.request.headers['x-key']}")
        return "added"

    @server.resource("notes://all")
    def all_notes() -> str:
        return ", ".join(notes)

    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
    uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error")).run([listener])


async def act(mode, server, steps):
    async def on_progress(progress, total, message):
        print("progress:", message)

    async with Client(StdioServerParameters(**server), mode=mode) as client:
        print("tools:", *sorted(tool.name for tool in (await client.list_tools()).tools))
        for name, arguments in steps:
            if arguments is None:
                print("resource:", (await client.read_resource(name)).contents[0].text)
            else:
                result = await client.call_tool(name, arguments, progress_callback=on_progress)
                print("error:" if result.is_error else "result:", result.content[0].text)


if sys.argv[1] == "serve":
    serve()
else:
    asyncio.run(act(sys.argv[1], json.loads(sys.argv[2]), json.loads(sys.argv[3])))

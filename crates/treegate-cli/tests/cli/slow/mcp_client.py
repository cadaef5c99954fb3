"""Drives `treegate mcp` with the official client, and leaves a step open at the end."""

import asyncio
import json
import os
from pathlib import Path

from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client


async def main():
    server = StdioServerParameters(command="treegate", args=["mcp"], env=dict(os.environ))
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        await session.initialize()

        async def call(tool, fails=False, **arguments):
            result = await session.call_tool(tool, arguments)
            assert result.model_dump(by_alias=True)["isError"] == fails, result
            return json.loads(result.content[0].text)

        tools = (await session.list_tools()).model_dump(by_alias=True)["tools"]
        arguments = {name for tool in tools for name in tool["inputSchema"]["properties"]}
        # No argument can skip a gate, loosen the sandbox or grant trust.
        harmless = {"name", "message", "run", "runs", "gate", "paths", "any", "timeout_seconds", "prompt", "agent", "allow", "protect"}
        assert arguments == harmless, arguments

        step = await call("begin_step", name="mend")
        Path(step["path"], "a").write_text("bad\n")
        assert not (await call("run_gates", run=step["run"]))["passed"]
        refusal = await call("submit_step", fails=True, run=step["run"])
        assert refusal["gates"][0]["output"] == "bad\n"
        Path(step["path"], "a").write_text("good\n")
        assert (await call("submit_step", run=step["run"]))["outcome"] == "landed"
        await call("submit_step", fails=True, run=step["run"])

        step = await call("begin_step", name="dead-end")
        Path(step["path"], "idea").write_text("no\n")
        await call("abandon_step", run=step["run"])
        assert (await call("read_run", run=step["run"]))["changes"][0]["path"] == "idea"

        step = await call("begin_step", name="cut-off")
        Path(step["path"], "unfinished").write_text("work\n")


asyncio.run(main())

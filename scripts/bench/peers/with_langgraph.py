"""A fork as LangGraph's Send, saved by its SQLite checkpointer."""

import asyncio
import json
import operator
import sys
from typing import Annotated, TypedDict

from langchain_anthropic import ChatAnthropic
from langchain_core.messages import HumanMessage, ToolMessage
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Send

TOOL = {"name": "fork", "description": "Fork.", "input_schema": {"type": "object"}}
model = ChatAnthropic(model="claude-opus-5-6", max_tokens=4096, streaming=True).bind_tools([TOOL])


class State(TypedDict):
    messages: Annotated[list, operator.add]
    answers: Annotated[list, operator.add]


def answered(state: State, text: str) -> list:
    return [*state["messages"], ToolMessage(text, tool_call_id=state["messages"][-1].tool_calls[0]["id"])]


async def parent(state: State) -> dict:
    return {"messages": [await model.ainvoke(state["messages"])]}


def fan_out(state: State) -> list[Send]:
    prompts = state["messages"][-1].tool_calls[0]["args"]["prompts"]
    return [Send("child", {"messages": answered(state, prompt)}) for prompt in prompts]


async def child(state: State) -> dict:
    return {"answers": [(await model.ainvoke(state["messages"])).text]}


async def join(state: State) -> dict:
    return {"messages": [await model.ainvoke(answered(state, json.dumps(state["answers"])))]}


async def main() -> None:
    graph = StateGraph(State).add_node(parent).add_node(child).add_node(join)
    graph.add_edge(START, "parent").add_conditional_edges("parent", fan_out).add_edge("child", "join")
    async with AsyncSqliteSaver.from_conn_string("checkpoints.sqlite") as saver:
        start = {"messages": [HumanMessage(sys.stdin.read())]}
        await graph.compile(checkpointer=saver).ainvoke(start, {"configurable": {"thread_id": "1"}})


asyncio.run(main())

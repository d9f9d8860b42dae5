"""Scripted models. Each makes the given turns of tool calls, `(name, arguments, id)`, and then repeats the results."""

import json

import agents.testing
import pydantic_ai.messages as pai
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from pydantic_ai.models.function import FunctionModel


class LangChainModel(BaseChatModel):
    turns: list

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        turn = sum(isinstance(message, AIMessage) for message in messages)
        if turn < len(self.turns):
            reply = AIMessage("", tool_calls=[{"name": n, "args": a, "id": i} for n, a, i in self.turns[turn]])
        else:
            reply = AIMessage(json.dumps([it.content for it in messages if isinstance(it, ToolMessage)]))
        return ChatResult(generations=[ChatGeneration(message=reply)])


def openai_model(*turns):
    def repeat(call):
        results = [item["output"] for item in call.input if item.get("type") == "function_call_output"]
        return [agents.testing.assistant_message(json.dumps(results))]

    steps = [[agents.testing.function_call(n, a, call_id=i) for n, a, i in turn] for turn in turns]
    return agents.testing.ScriptedModel([*steps, agents.testing.ModelStep.respond(repeat)])


def pydantic_model(*turns):
    def reply(messages, info):
        turn = sum(isinstance(message, pai.ModelResponse) for message in messages)
        if turn < len(turns):
            return pai.ModelResponse([pai.ToolCallPart(n, a, i) for n, a, i in turns[turn]])
        results = [it.content for message in messages for it in message.parts if isinstance(it, pai.ToolReturnPart)]
        return pai.ModelResponse([pai.TextPart(json.dumps(results))])

    return FunctionModel(reply)

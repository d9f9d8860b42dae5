"""Runs each Python block of the manual as it is written."""

import ast
import inspect
import re

import pytest
from models import LangChainModel, openai_model, pydantic_model
from world import ROOT

PAGES = "\n".join(page.read_text() for page in sorted(ROOT.glob("docs/python*.md")))
SNIPPETS = re.findall(r"```python\n(.*?)```", PAGES, re.DOTALL)


def model_for(snippet):
    """The snippets leave the choice of a model to their reader."""
    if "create_agent" in snippet:
        return LangChainModel(turns=[[("close_ticket", {"number": 7}, "1")]])
    if "openai_agents" in snippet:
        return openai_model([("send_mail", {"to": "ana@example.com"}, "1")])
    return pydantic_model([("cancel_order", {"order": "A7"}, "1")])


def test_the_manual_has_a_snippet_for_each_way_in():
    ways = ("@finalgate.gated", "StateGraph", "create_agent", "finalgate.openai_agents", "finalgate.pydantic_ai")
    assert [way for way in ways if not any(way in snippet for snippet in SNIPPETS)] == []


def test_gating_a_function_takes_at_most_three_lines():
    assert 0 < sum("finalgate" in line for line in SNIPPETS[0].splitlines()) <= 3


@pytest.mark.anyio
@pytest.mark.parametrize("snippet", SNIPPETS, ids=lambda snippet: re.search(r"def (\w+)", snippet)[1])
async def test_a_snippet_asks_once_takes_effect_once_and_prints_what_it_says(world, snippet, capsys):
    code = compile(snippet, "snippet", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    with world.confirming(None) as asked:
        if inspect.iscoroutine(running := eval(code, {"__name__": __name__, "model": model_for(snippet)})):
            await running
    assert [(world.attempt_state(it.intent_id)) for it in asked] == ["SUCCEEDED"]
    assert capsys.readouterr().out.splitlines() == re.findall(r"# prints: (.*)", snippet)

from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import HumanMessage
from langgraph.graph import START, StateGraph
from langgraph.types import Overwrite

from tests.usage.test_ledger import CHANNELS, CONFIG
from threadkeep.langgraph import ThreadkeepSaver

CARRY = [{"name": "look", "arguments": str(number) * 40} for number in range(5)]


@pytest.mark.parametrize(("limit", "kept"), [(None, CARRY), (150, CARRY[-2:]), (10, [])])
@pytest.mark.parametrize("channel", ["list", "delta", "transcript"])
@pytest.mark.parametrize("write", [list, Overwrite])
def test_a_stored_carry_is_capped_on_request_and_the_live_one_never(sqlite_url, channel, write, limit, kept):
    summary = HumanMessage("so far", id="s", additional_kwargs={"lc_source": "summarization", "turn_carry": [*CARRY]})

    class State(TypedDict):
        messages: Annotated[list, CHANNELS[channel]]
        event: dict

    graph = StateGraph(State).add_node("sum", lambda state: {"messages": write([summary]), "event": {"of": summary}})
    with ThreadkeepSaver.from_conn_string(sqlite_url, carry_limit=limit) as saver:
        graph = graph.add_edge(START, "sum").compile(checkpointer=saver)
        live = graph.invoke({"messages": [HumanMessage("hi")]}, CONFIG)["messages"][-1]
        stored = graph.get_state(CONFIG).values
    assert live.additional_kwargs["turn_carry"] == summary.additional_kwargs["turn_carry"] == CARRY
    assert stored["messages"][-1].additional_kwargs["turn_carry"] == kept
    assert stored["event"]["of"].additional_kwargs["turn_carry"] == kept

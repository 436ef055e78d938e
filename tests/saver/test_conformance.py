"""LangGraph's conformance suite, counted: it calls itself passed even when it skips."""

import pytest
from langgraph.checkpoint import conformance


@pytest.mark.anyio
async def test_all_81_cases_pass(open_saver):
    @conformance.checkpointer_test(name="threadkeep")
    async def checkpointer():
        async with open_saver() as saver:
            await saver.aprune(
                [found.config["configurable"]["thread_id"] for found in saver.list(None)], strategy="delete"
            )
            yield saver

    results = (await conformance.validate(checkpointer)).results.values()
    assert [failure for result in results for failure in result.failures] == []
    assert sum(result.tests_passed for result in results) == 81

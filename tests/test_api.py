"""The public classes: async twins match, and all is documented."""

import inspect
from functools import cached_property

import pytest

import threadkeep
from threadkeep.langgraph import ThreadkeepSaver
from threadkeep.openai_agents.session import AgentsSession
from threadkeep.tokens import AsyncTokens

PROPERTIES = (property, cached_property)
PUBLIC = {name: getattr(threadkeep, name) for name in threadkeep.__all__}
PUBLIC |= {cls.__name__: cls for cls in (AsyncTokens, ThreadkeepSaver, AgentsSession)}


def members(cls):
    """Its public methods and properties, without those that it has from another package."""
    return {
        name: member
        for base in reversed(cls.__mro__)
        if base.__module__.startswith("threadkeep")
        for name, member in vars(base).items()
        if not name.startswith("_") and (inspect.isfunction(member) or isinstance(member, (*PROPERTIES, classmethod)))
    }


def parameters(member):
    return None if isinstance(member, PROPERTIES) else [*inspect.signature(member).parameters.values()]


@pytest.mark.parametrize("name", ["Database", "Scope", "Session", "Run", "Stream", "Tokens"])
def test_an_async_twin_has_the_same_members_with_the_same_parameters(name):
    blocking, twin = (
        {name: parameters(member) for name, member in members(cls).items() if name != "aio"}
        for cls in (PUBLIC[name], PUBLIC[f"Async{name}"])
    )
    assert twin == blocking


@pytest.mark.parametrize("cls", [ThreadkeepSaver, threadkeep.Emitter])
def test_an_async_method_has_the_parameters_of_its_blocking_one(cls):
    found = members(cls)
    twins = [name for name in found if f"a{name}" in found]
    assert twins
    assert [parameters(found[f"a{name}"]) for name in twins] == [parameters(found[name]) for name in twins]


def test_all_that_is_public_has_a_docstring():
    documented = dict(PUBLIC)
    for owner, cls in PUBLIC.items():
        if inspect.isclass(cls):
            documented |= {f"{owner}.{name}": member for name, member in members(cls).items()}
    assert [name for name, found in documented.items() if not found.__doc__] == []


def test_an_async_scope_makes_the_adapters_of_its_own_user(sqlite_url):
    with threadkeep.open(sqlite_url) as db:
        db.for_user("ann").session("hers", create=True).append("Hello")
        saver = db.aio.for_user("bob").saver(keep=3)
        assert saver.keep == 3
        with pytest.raises(threadkeep.NotFound):
            saver.get_tuple({"configurable": {"thread_id": "hers"}})

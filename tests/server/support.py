import httpx
from langgraph.checkpoint.base import empty_checkpoint

from tests.patience import PATIENCE_S


def config(thread="t"):
    return {"configurable": {"thread_id": thread, "checkpoint_ns": ""}}


def put(saver, value, thread="t"):
    checkpoint = empty_checkpoint() | {"channel_values": {"value": value}}
    return saver.put(config(thread), checkpoint, {}, {})


def get(saver, thread="t"):
    return saver.get_tuple(config(thread)).checkpoint["channel_values"]["value"]


def say(graph, text, thread="t"):
    """Returns the whole conversation."""
    return [message.content for message in graph.invoke({"messages": [text]}, config(thread))["messages"]]


def client_of(url, token):
    headers = {"authorization": f"Bearer {token}"} if token else {}
    # Loading the system's certificates takes longer than most of these tests.
    return httpx.Client(
        base_url=f"{url.rstrip('/')}/api/", headers=headers, trust_env=False, verify=False, timeout=PATIENCE_S
    )

import itertools
from typing import Any

from langchain_core.messages import AIMessage
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from tests.models import FakeModel


class Reversing:
    def encrypt(self, plaintext):
        return "reversed", plaintext[::-1]

    def decrypt(self, ciphername, ciphertext):
        return ciphertext[::-1]


class Custom(JsonPlusSerializer):
    pass


SEALING = {"encrypted": EncryptedSerializer(Reversing()), "custom": Custom()}


def reply(text="done", model="big", **fields):
    counts = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110, "input_token_details": {"cache_read": 40}}
    return AIMessage(text, usage_metadata=counts, response_metadata={"model_name": model}, **fields)


class Scripted(FakeModel):
    """Calls the tools of its script in a cycle, and answers where the script has `None`."""

    label: str = "big"
    script: Any = (None,)
    calls: int = 0

    def answer(self, messages):
        call = next(itertools.islice(itertools.cycle(self.script), self.calls, None))
        self.calls += 1
        calls = [{"name": call[0], "args": call[1], "id": f"call{self.calls}"}] if call else []
        return reply(model=self.label, tool_calls=calls)

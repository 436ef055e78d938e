"""What the tests' scripted models have in common."""

from langchain_core.language_models import BaseChatModel
from langchain_core.outputs import ChatGeneration, ChatResult


class FakeModel(BaseChatModel):
    """A subclass says how to `answer` a list of messages. It may be offered any tools."""

    @property
    def _llm_type(self):
        return type(self).__name__.lower()

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        return ChatResult(generations=[ChatGeneration(message=self.answer(messages))])

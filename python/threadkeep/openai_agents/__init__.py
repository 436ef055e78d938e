"""The OpenAI Agents SDK on a session: `session.openai()` and `run.input_queue`."""

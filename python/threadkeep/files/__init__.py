"""Tracking a session's file changes, and undoing them together with its conversation.

`tracking` takes a snapshot before and after each tool, and notes what differs as a step in the
session's `journal`. To go back, `planning` compares the steps since a turn with the folder as it is
now, `applying` changes the folder, and `rewinding` puts both in an order that survives a crash.
"""

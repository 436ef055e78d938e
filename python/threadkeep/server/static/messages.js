// How a message looks.

import { get } from "./api.js";
import { counted, el, fold, longText, time } from "./dom.js";

const PREVIEW = 160;

const preview = (text) => el("span.preview", text.slice(0, PREVIEW));

/** `toolNames` has the names of the calls seen so far, by id, and learns this message's. */
export function messageView(message, toolNames, session, signal) {
  for (const call of message.tool_calls) toolNames.set(call.id, call.name);
  const { role, text, thinking } = message;
  const kind = message.kind === "summary" ? "summary" : ["user", "assistant", "tool"].includes(role) ? role : "other";
  const view = el(`article.message.${kind}`);
  view.dataset.position = message.position;
  if (kind === "tool") {
    const name = toolNames.get(message.tool_call_id);
    const label = [el("span.kind", "Result"), name && el("b", name), preview(text)];
    view.append(fold("result", label, () => longText("pre", text)));
    return view;
  }
  const speaker = kind === "summary" ? "Summary of earlier messages" : role;
  view.append(
    el("header", el("b", speaker), time(message.created_at), !message.in_context && el("span.badge", "out of context")),
    thinking && fold("thinking", [el("span.kind", "Thinking"), preview(thinking)], () => longText("div.text", thinking)),
    text && longText("div.text", text),
    ...message.tool_calls.map((call) => callView(call, session, signal)),
  );
  return view;
}

function callView(call, session, signal) {
  return fold("call", [el("span.kind", "Call"), el("b", call.name), preview(call.arguments)], async () => {
    const body = el("div", longText("pre", call.arguments));
    const { messages } = await get("messages", { session, call: call.id }, signal).catch((error) => {
      if (error.status === 404) return { messages: [] };
      throw error;
    });
    if (messages.length) {
      const names = new Map();
      const views = messages.map((message) => messageView(message, names, session, signal));
      body.append(el("div.subagent", el("p.note", `A subagent's ${counted(messages.length, "message")}`), views));
    }
    return body;
  });
}

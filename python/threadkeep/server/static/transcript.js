// A transcript, a page at a time, and what a run adds to it while it is open.

import { follow, get, pause, whenVisible } from "./api.js";
import { changesView } from "./diffs.js";
import { el, link, onceButton } from "./dom.js";
import { messageView } from "./messages.js";

const PAGE = 100;
const POLL_MS = 1500;
const REPLAYED_EVENTS = 5000;
const NEAR_END_PX = 120;
const DISTINCT_CHARS = 40;

/** Shows the newest page and follows the session, or shows the page around the position `at`. */
export async function showTranscript(page, session, at, refreshHeading, signal) {
  const scroller = page.parentElement;
  const list = el("div.transcript");
  const toolNames = new Map();
  const views = (messages) => messages.map((message) => messageView(message, toolNames, session, signal));
  const read = (parameters) => get("messages", { session, last: PAGE, ...parameters }, signal);
  let turns = [];

  function earlierButton(messages) {
    if (!messages[0]?.position) return "";
    return onceButton("Earlier messages", async () => {
      const earlier = (await read({ before: messages[0].position })).messages;
      const fromEnd = scroller.scrollHeight - scroller.scrollTop;
      list.firstChild.replaceWith(earlierButton(earlier), ...views(earlier));
      list.normalize();
      placeChanges();
      scroller.scrollTop = scroller.scrollHeight - fromEnd;
    });
  }

  /** Puts each turn's changes after its last message, if that is on the page. */
  function placeChanges() {
    const shown = new Map([...list.children].map((view) => [Number(view.dataset.position), view]));
    const last = [...list.children].findLast((view) => view.dataset.position);
    turns.forEach((turn, index) => {
      const end = index + 1 < turns.length ? shown.get(turns[index + 1].position - 1) : isLive && last;
      if (!end || !turn.files.length || end.nextElementSibling?.dataset.turn) return;
      list.querySelector(`[data-turn="${turn.number}"]`)?.remove();
      end.after(changesView(session, turn, signal));
    });
  }

  function keepingEnd(change) {
    const height = scroller.scrollHeight;
    const wasAtEnd = height - scroller.scrollTop - scroller.clientHeight < NEAR_END_PX;
    change();
    if (wasAtEnd && scroller.scrollHeight !== height) scroller.scrollTop = scroller.scrollHeight;
  }

  function show({ messages }) {
    list.replaceChildren(earlierButton(messages), ...views(messages));
    list.normalize();
  }

  const readTurns = async () => ({ turns } = await get("turns", { session }, signal));
  let before = at === null ? null : at + PAGE / 2;
  let [latest] = await Promise.all([read({ before }), readTurns()]);
  const isLive = before === null || !(await read({ after: latest.cursor, last: 1 })).messages.length;
  show(latest);
  placeChanges();
  page.append(list);

  const found = list.querySelector(`:scope > [data-position="${at}"]`);
  if (found) {
    found.classList.add("found");
    found.querySelector(".result")?.setAttribute("open", "");
    found.scrollIntoView({ block: "center" });
  } else scroller.scrollTop = scroller.scrollHeight;

  if (!isLive) {
    const laterButton = () =>
      onceButton("Later messages", async () => {
        const later = (await read({ before: before + PAGE })).messages.filter(({ position }) => position >= before);
        before += PAGE;
        list.append(...views(later));
        placeChanges();
        if (later.length === PAGE) list.after(laterButton());
      });
    return page.append(laterButton(), el("div.more", el("a.button", { href: link({ session }) }, "Go to the latest")));
  }

  const draft = new Draft(latest.messages, keepingEnd);
  page.append(draft.view);
  let wake = () => {};
  follow(session, REPLAYED_EVENTS, signal, (event) => {
    draft.take(event);
    if (event?.type === "run_start" || event?.type === "run_end") wake();
  });

  // Writers need not emit events, so new messages are also asked for now and then.
  while (!signal.aborted) {
    await Promise.race([pause(POLL_MS), new Promise((resolve) => (wake = resolve))]).then(whenVisible);
    try {
      const news = await read({ after: latest.cursor });
      if (news.reset || news.messages.length) await readTurns();
      latest = news;
      keepingEnd(() => {
        if (news.reset) show(news);
        else list.append(...views(news.messages));
        placeChanges();
        draft.noteStored(news.messages);
      });
      if ((await refreshHeading()).status === "interrupted") draft.take({ type: "run_end", status: "interrupted" });
    } catch (error) {
      if (error.status < 500) throw error; // anything else may pass, as when the server restarts
    }
  }
}

/** The reply's text in an event: a string, an object that holds one, or a recorded chunk of a LangGraph message. */
function textOf(event) {
  const chunk = [event, event?.data].flat(3).find((part) => part?.type === "AIMessageChunk");
  if (!chunk) return [event, event?.text, event?.delta].find((part) => typeof part === "string") ?? "";
  return [chunk.content].flat().map((block) => (typeof block === "string" ? block : (block?.text ?? ""))).join("");
}

/** The text that the current run has emitted, and that the transcript does not hold yet. */
class Draft {
  #emitted = "";
  #status = "writing";
  #replies = [];
  #isDue = false;
  #keepingEnd;
  #badge = el("span.badge");
  #text = el("div.text", { dir: "auto" });
  view = el("article.message.assistant.draft", { hidden: true }, el("header", el("b", "assistant"), this.#badge), this.#text);

  constructor(messages, keepingEnd) {
    this.#keepingEnd = keepingEnd;
    this.noteStored(messages);
  }

  noteStored(messages) {
    const replies = messages.filter(({ role, text }) => role === "assistant" && text.trim());
    this.#replies = [...this.#replies, ...replies.map(({ text }) => text.trim())].slice(-PAGE);
    this.#draw();
  }

  take(event) {
    if (event?.type === "run_start") [this.#emitted, this.#status] = ["", "writing"];
    else if (event?.type === "run_end") this.#status = String(event.status);
    else this.#emitted += textOf(event);
    if (this.#isDue) return;
    this.#isDue = true;
    requestAnimationFrame(() => {
      this.#isDue = false;
      this.#keepingEnd(() => this.#draw());
    });
  }

  #unstored() {
    let rest = this.#emitted.trimStart();
    for (const reply of this.#replies) {
      const start = rest.indexOf(reply);
      if (start === 0 || (start > 0 && reply.length > DISTINCT_CHARS)) rest = rest.slice(start + reply.length).trimStart();
    }
    return this.#replies.at(-1)?.startsWith(rest) ? "" : rest;
  }

  #draw() {
    const text = this.#status === "completed" ? "" : this.#unstored();
    this.view.hidden = !text;
    if (this.#text.textContent !== text) this.#text.textContent = text;
    this.#badge.textContent = this.#status;
    this.#badge.classList.toggle("running", this.#status === "writing");
  }
}

// The list of sessions, or what a search found.

import { get, pause, whenVisible } from "./api.js";
import { attempt, badge, counted, el, link, onceButton, time, titleOf } from "./dom.js";

const PAGE = 50;
const MOST_HITS = 1000;
const TYPING_MS = 200;
const REFRESH_MS = 4000;

const list = document.getElementById("sessions");
const search = document.getElementById("search");

export function startSidebar(signedIn) {
  let current = new AbortController();
  const show = async (delay) => {
    current.abort();
    current = new AbortController();
    const signal = AbortSignal.any([signedIn, current.signal]);
    await pause(delay);
    const words = search.value.trim();
    attempt(list, () => (words ? showHits(words, PAGE, signal) : watchSessions(signal)));
  };
  search.addEventListener("input", () => show(TYPING_MS), { signal: signedIn });
  signedIn.addEventListener("abort", () => list.replaceChildren());
  show(0);
}

export function markCurrent() {
  const here = new URLSearchParams(location.hash.slice(1));
  for (const row of list.querySelectorAll("a")) {
    const there = new URLSearchParams(row.hash.slice(1));
    row.ariaCurrent = [...there].every(([name, value]) => here.get(name) === value) ? "page" : null;
  }
}

/** Keeps the first page fresh, until the reader asks for more. */
async function watchSessions(signal) {
  let page = await get("sessions", { limit: PAGE }, signal);
  let shown = "";
  let isPaging = false;
  const rowsOf = ({ sessions, cursor }) => {
    const showMore = async () => {
      isPaging = true;
      list.append(...rowsOf(await get("sessions", { limit: PAGE, cursor }, signal)));
      markCurrent();
    };
    return [...sessions.map(sessionRow), cursor ? onceButton("Older sessions", showMore) : ""];
  };
  while (!signal.aborted && !isPaging) {
    if (shown !== (shown = JSON.stringify(page))) {
      list.replaceChildren(el("h2", counted(page.total, "session")), ...rowsOf(page));
      markCurrent();
    }
    await pause(REFRESH_MS).then(whenVisible);
    page = await get("sessions", { limit: PAGE }, signal).catch(() => page);
  }
}

function sessionRow(session) {
  const facts = [counted(session.message_count, "message"), session.owner].filter(Boolean).join(" · ");
  const detail = el("p", el("span", time(session.updated_at), ` · ${facts}`), badge(session.status));
  return row({ session: session.id }, session, detail);
}

async function showHits(words, limit, signal) {
  const { hits, skipped } = await get("search", { q: words, limit }, signal);
  const isFull = hits.length === limit;
  const showMore = () => showHits(words, Math.min(limit * 3, MOST_HITS), signal);
  list.replaceChildren(
    el("h2", `${isFull ? "The newest " : ""}${counted(hits.length, "result")}`),
    ...hits.map((hit) => hitRow(hit, words)),
    hits.length ? "" : el("p.note", "No message holds all of these words."),
    isFull && limit < MOST_HITS ? onceButton("More results", showMore) : "",
    skipped ? el("p.note", `Not searched, being sealed or damaged: ${counted(skipped, "session")}`) : "",
  );
  markCurrent();
}

function hitRow({ session, message, snippet }, words) {
  const detail = [marked(snippet, words), el("p", el("span", time(message.created_at), ` · ${message.role}`))];
  return row({ session: session.id, at: message.position }, session, detail);
}

function row(place, session, detail) {
  return el("a.row", { href: link(place) }, el("strong", { dir: "auto" }, titleOf(session)), detail);
}

function marked(snippet, words) {
  const terms = words.match(/[\p{L}\p{N}]+/gu);
  const parts = terms ? snippet.split(new RegExp(`(${terms.join("|")})`, "iu")) : [snippet];
  return el("p.snippet", { dir: "auto" }, parts.map((part, index) => (index % 2 ? el("mark", part) : part)));
}

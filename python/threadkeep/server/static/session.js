// One session: its heading, and the tab that is chosen.

import { get } from "./api.js";
import { usageCards } from "./charts.js";
import { turnChanges } from "./diffs.js";
import { attempt, badge, counted, el, link, titleOf } from "./dom.js";
import { showTranscript } from "./transcript.js";

const TABS = { transcript: "Transcript", files: "Files", usage: "Usage" };

export async function showSession(main, place, signal) {
  const id = place.get("session");
  const view = Object.hasOwn(TABS, place.get("view")) ? place.get("view") : "transcript";
  const heading = el("div.heading");
  const tabs = Object.entries(TABS).map(([name, label]) =>
    el("a", { href: link({ session: id, view: name }), ariaCurrent: name === view ? "page" : null }, label),
  );
  const page = el("div.page");
  main.append(el("header", el("a.back", { href: "#" }, "Sessions"), heading, el("nav.tabs", tabs)), el("div.scroller", page));

  let shown = "";
  async function refreshHeading() {
    const session = await get("session", { session: id }, signal);
    if (shown === (shown = JSON.stringify(session))) return session;
    const facts = [counted(session.message_count, "message"), session.owner, session.id].filter(Boolean);
    document.title = `${titleOf(session)} · threadkeep`;
    heading.replaceChildren(
      el("div", el("h1", { dir: "auto" }, titleOf(session)), badge(session.status)),
      el("p", facts.join(" · ")),
    );
    return session;
  }

  await attempt(page, async () => {
    await refreshHeading();
    if (view === "usage") page.append(el("div.cards", await usageCards(id, signal)));
    else if (view === "files") page.append(await turnChanges(id, signal));
    else await showTranscript(page, id, place.has("at") ? Number(place.get("at")) : null, refreshHeading, signal);
  });
}

// What each turn did to files.

import { get } from "./api.js";
import { counted, el, fold, link, onceButton, time } from "./dom.js";

const LINES_AT_ONCE = 1000;
const OPEN_FILES = 10;
const LINE_KINDS = { "+": "added", "-": "removed", "@": "hunk", " ": "same" };

/** Every turn that changed files, newest first. */
export async function turnChanges(session, signal) {
  const turns = (await get("turns", { session }, signal)).turns.filter((turn) => turn.files.length).reverse();
  if (!turns.length) return el("p.empty", "No changes to files are recorded for this session.");
  const sections = turns.map((turn, index) => {
    const changes = changesView(session, turn, signal);
    changes.open = index === 0;
    const opening = el("a", { href: link({ session, at: turn.position }), dir: "auto" }, turn.text.slice(0, 200));
    return el("section.turn", el("header", el("b", `Turn ${turn.number}`), opening, time(turn.created_at)), changes);
  });
  return el("div", sections);
}

export function changesView(session, turn, signal) {
  const names = el("span.preview", turn.files.slice(0, OPEN_FILES).join(", "));
  const view = fold("changes", [el("span.kind", `${counted(turn.files.length, "file")} changed`), names], async () => {
    const { files, skipped } = await get("diff", { session, turn: turn.number }, signal);
    const notes = skipped.map(({ path, reason }) => el("p.note", `${path}: ${reason}`));
    return el("div", files.map((file) => fileView(file, files.length <= OPEN_FILES)), notes);
  });
  view.dataset.turn = turn.number;
  return view;
}

function fileView({ path, action, patch }, isOpen) {
  const all = patch.split("\n").slice(1, -1);
  const lines = all.slice(Math.max(0, all.findIndex((line) => line.startsWith("@@"))));
  const count = (sign) => lines.filter((line) => line[0] === sign).length;
  const summary = [
    el("b", path),
    action !== "changed" && el("span.badge", action),
    el("span.counts", el("ins", `+${count("+")}`), el("del", `−${count("-")}`)),
  ];
  const view = fold("file", summary, () => el("div.patch", lineViews(lines)));
  view.open = isOpen;
  return view;
}

function lineViews(lines) {
  const views = lines.slice(0, LINES_AT_ONCE).map((line) => el(`div.${LINE_KINDS[line[0]] ?? "hunk"}`, line));
  const rest = lines.slice(LINES_AT_ONCE);
  if (!rest.length) return views;
  const more = onceButton(`${counted(rest.length, "more line")}`, async () => more.after(...lineViews(rest)));
  return [...views, more];
}

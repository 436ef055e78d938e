// Usage and storage, as small charts made of plain elements.

import { get } from "./api.js";
import { compact, counted, el, link, size, titleOf } from "./dom.js";

const DAYS = 30;
const DAY_MS = 86_400_000;
const MOST_BARS = 8;

export async function showOverview(main, signal) {
  const cards = el("div.cards");
  const heading = el("div.heading", el("h1", "Overview"), el("p", "Tokens used and space taken"));
  main.append(el("header", el("a.back", { href: "#" }, "Sessions"), heading), el("div.scroller", el("div.page", cards)));
  cards.append(...(await usageCards(null, signal)));
  cards.append(...(await storageCards(signal)));
}

/** Of one session, or of all if it is null. */
export async function usageCards(session, signal) {
  const ask = (by) => get("usage", { session, by }, signal);
  const [all, days, models] = await Promise.all([ask(null), ask("day"), ask("model")]);
  if (!all.calls) return [el("section.card.wide", el("p.empty", "No model calls have been counted yet."))];
  const byModel = models.groups.filter(({ total }) => total).map((group) => [group.model ?? "unknown model", group.total]);
  return [
    figures({ Tokens: all.total, Input: all.input, Cached: all.cached, Output: all.output, Calls: all.calls }),
    card("wide", "Tokens by day", legend(), dayColumns(days.groups)),
    card("wide", "Tokens by model", all.unreported ? `${counted(all.unreported, "call")} without counts` : "", bars(byModel, compact)),
  ];
}

async function storageCards(signal) {
  const stats = await get("stats", {}, signal).catch((error) => {
    if (error.status !== 403) throw error; // one user's token is not shown the whole database
  });
  if (!stats) return [];
  const named = async ({ session, bytes }) => {
    const title = await get("session", { session }, signal).then(titleOf, () => session);
    return [el("a", { href: link({ session }) }, title), bytes];
  };
  const parts = stats.parts.filter(({ bytes }) => bytes).map(({ name, bytes }) => [name, bytes]);
  const archived = stats.archived ? `, ${size(stats.archived_bytes)} archived` : "";
  const largest = await Promise.all(stats.largest.slice(0, MOST_BARS).map(named));
  return [
    card("half", "Storage", `${size(stats.database_bytes)} on disk${archived}`, bars(parts, size)),
    card("half", "Largest sessions", `of ${stats.sessions.toLocaleString("en")}`, bars(largest, size)),
  ];
}

const card = (width, title, aside, chart) =>
  el(`section.card.${width}`, el("header", el("h2", title), el("span", aside)), chart);

const legend = () => el("span.legend", el("i.input"), "Input", el("i.output"), "Output");

function figures(counts) {
  const figure = ([label, count]) => el("div", el("dt", label), el("dd", { title: count ?? "" }, compact(count)));
  return el("dl.card.wide.figures", Object.entries(counts).map(figure));
}

function sized(name, dimension, share) {
  const element = el(name);
  element.style[dimension] = `${100 * share}%`;
  return element;
}

function bars(entries, word) {
  const top = entries.toSorted((one, other) => other[1] - one[1]).slice(0, MOST_BARS);
  const bar = ([label, value]) => [
    el("span.label", label),
    el("span.track", sized("i", "width", value / (top[0][1] || 1))),
    el("span.value", word(value)),
  ];
  return el("div.bars", top.flatMap(bar));
}

/** The days, in UTC, up to the last on which a model was called. */
function dayColumns(groups) {
  const byDay = new Map(groups.map((group) => [Date.parse(group.day), group]));
  const last = Math.max(...byDay.keys());
  const days = Array.from({ length: DAYS }, (_, index) => last - (DAYS - 1 - index) * DAY_MS);
  const most = Math.max(1, ...days.map((day) => byDay.get(day)?.total ?? 0));
  const name = (day) => new Date(day).toLocaleDateString(undefined, { month: "short", day: "numeric", timeZone: "UTC" });
  const column = (day) => {
    const { input = 0, output = 0 } = byDay.get(day) ?? {};
    const title = `${name(day)}: ${compact(input)} in, ${compact(output)} out`;
    const parts = [sized("i.output", "height", output / most), sized("i.input", "height", input / most)];
    return el("div", { title, role: "img" }, parts);
  };
  const axis = [days[0], days[DAYS / 2], last].map((day) => el("span", name(day)));
  return el("div", el("div.axis", compact(most)), el("div.columns", days.map(column)), el("div.axis", axis));
}

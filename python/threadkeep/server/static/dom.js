// Building elements and wording values. A string only ever becomes a text node.

/** `el("a.row.current", {href}, "text", child)`. Children that are false, null or empty are left out. */
export function el(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  if (children[0]?.constructor === Object) Object.assign(element, children.shift());
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

/** A `<details>` whose body is made when it is first opened. */
export function fold(kind, summary, makeBody) {
  const details = el(`details.${kind}`, el("summary", summary));
  const fill = () => attempt(details, async () => details.append(await makeBody()));
  details.addEventListener("toggle", fill, { once: true });
  return details;
}

/** Runs `work`, and says in `parent` why it failed if it does. */
export async function attempt(parent, work) {
  try {
    await work();
  } catch (error) {
    if (error.name !== "AbortError") parent.append(el("p.problem", { role: "alert" }, error.message));
  }
}

/** A button that is gone once its `work` has succeeded. */
export function onceButton(label, work) {
  const holder = el("div.more");
  const onclick = async ({ target }) => {
    target.disabled = true;
    await attempt(holder, () => work().then(() => holder.remove()));
    target.disabled = false;
  };
  holder.append(el("button.button", { onclick }, label));
  return holder;
}

const LONG_TEXT = 20_000;

/** Laying out megabytes would freeze the page, so the end of a long text waits for a click. */
export function longText(name, text) {
  const element = el(name, { dir: "auto" }, text.slice(0, LONG_TEXT));
  if (text.length > LONG_TEXT) {
    const showRest = async () => element.append(text.slice(LONG_TEXT));
    element.append(onceButton(`Show ${counted(text.length - LONG_TEXT, "more character")}`, showRest));
  }
  return element;
}

export const link = (place) => `#${new URLSearchParams(place)}`;

export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
export const compact = (count) => (count === null ? "–" : COMPACT.format(count));

export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(bytes || 1) / 10));
  return power ? `${(bytes / 1024 ** power).toFixed(1)} ${"KMGT"[power - 1]}iB` : `${bytes} B`;
}

export function time(iso) {
  const moment = new Date(iso);
  const now = new Date();
  const year = moment.getFullYear() === now.getFullYear() ? undefined : "numeric";
  const isToday = moment.toDateString() === now.toDateString();
  const format = isToday ? { hour: "numeric", minute: "2-digit" } : { month: "short", day: "numeric", year };
  return el("time", { dateTime: iso, title: moment.toLocaleString() }, moment.toLocaleString(undefined, format));
}

export const titleOf = (session) => String(session.title ?? session.id);

export const badge = (status) => el(`span.badge.${status}`, { hidden: status === "idle" }, status);

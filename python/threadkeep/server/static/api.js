// The JSON API and its events. Addresses are relative, so the page works under any prefix.

// Unlike a cookie, this is not sent to other servers on the same host, and ends with the tab.
const TOKEN_KEY = `threadkeep ${location.pathname}`;
const RETRY_MS = 1000;

export const token = {
  get: () => sessionStorage.getItem(TOKEN_KEY),
  set: (secret) => sessionStorage.setItem(TOKEN_KEY, secret),
  forget: () => sessionStorage.removeItem(TOKEN_KEY),
};

async function request(name, parameters, signal) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value != null));
  const response = await fetch(`api/${name}?${query}`, { signal, headers: { authorization: `Bearer ${token.get()}` } });
  if (response.ok) return response;
  const { message } = await response.json().catch(() => ({ message: `the server answered ${response.status}` }));
  if (response.status === 401) dispatchEvent(new Event("unauthorized"));
  throw Object.assign(new Error(message[0].toUpperCase() + message.slice(1)), { status: response.status });
}

export async function get(name, parameters, signal) {
  return (await request(name, parameters, signal)).json();
}

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Resolves once the tab is in view. A browser has six connections to a server, so hidden tabs must hold none. */
export async function whenVisible() {
  if (document.hidden) await new Promise((resolve) => addEventListener("visibilitychange", resolve, { once: true }));
}

/** Hands a session's events to `take`, across lost connections. An `EventSource` would need the token in its URL. */
export async function follow(session, replayed, signal, take) {
  let after = -replayed;
  while (!signal.aborted) {
    await whenVisible();
    const hiding = new AbortController();
    addEventListener("visibilitychange", () => hiding.abort(), { signal: hiding.signal });
    try {
      const response = await request("events", { session, after }, AbortSignal.any([signal, hiding.signal]));
      for await (const { id, event, data } of frames(response)) {
        after = id ?? after;
        if (data !== undefined && event === undefined) take(JSON.parse(data));
      }
    } catch (error) {
      if (error.status === 410) after = -replayed;
      else if (error.status < 500) return;
    } finally {
      hiding.abort();
    }
    await pause(RETRY_MS);
  }
}

async function* frames(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const whole = (rest + read.value).split("\n\n");
    rest = whole.pop();
    for (const frame of whole) yield Object.fromEntries(frame.split("\n").map((line) => line.split(/: (.*)/s, 2)));
  }
}

// Signing in, and showing whatever the part of the address after # names.

import { token } from "./api.js";
import { showOverview } from "./charts.js";
import { attempt } from "./dom.js";
import { showSession } from "./session.js";
import { markCurrent, startSidebar } from "./sidebar.js";

const main = document.querySelector("main");
const signIn = document.getElementById("sign-in");
let signedIn = null;
let showing = new AbortController();

function askForToken(reason) {
  token.forget();
  signedIn?.abort();
  signedIn = null;
  showing.abort();
  main.replaceChildren();
  document.title = "threadkeep";
  document.body.dataset.pane = "sign-in";
  document.getElementById("sign-in-reason").textContent = reason;
  signIn.hidden = false;
}

function useToken(secret) {
  signedIn?.abort();
  signedIn = null;
  token.set(secret);
}

function route() {
  const place = new URLSearchParams(location.hash.slice(1));
  if (place.has("token")) {
    useToken(place.get("token"));
    place.delete("token");
    history.replaceState(null, "", `#${place}`);
  }
  if (!/^[ -~]+$/.test(token.get() ?? "")) return askForToken("Enter a token, or open the link that the server printed.");
  signIn.hidden = true;
  if (!signedIn) startSidebar((signedIn = new AbortController()).signal);

  showing.abort();
  const { signal } = (showing = new AbortController());
  main.replaceChildren();
  document.title = "threadkeep";
  document.body.dataset.pane = place.size ? "main" : "list";
  markCurrent();
  attempt(main, () => (place.has("session") ? showSession(main, place, signal) : showOverview(main, signal)));
}

signIn.addEventListener("submit", (event) => {
  event.preventDefault();
  useToken(document.getElementById("token").value.trim());
  signIn.reset();
  route();
});
addEventListener("unauthorized", () => askForToken("That token is wrong, has expired or has been revoked."));
addEventListener("hashchange", route);
route();

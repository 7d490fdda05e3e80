// Shows the view that the address names, and keeps it fresh.

import { askForToken, request } from "./broker.js";
import { queryOf, submit } from "./forms.js";
import { element, parse, sentence, view } from "./page.js";
import { patch } from "./patch.js";
import { markFresh, markStale, troubleOf } from "./staleness.js";

const REFRESH_MS = 1000;
const TIMEOUT_MS = 60_000;
const LONGEST_PRESS_MS = 1500;

/** The address of the view that is shown. Null while there is none, or only an error. @type {string | null} */
let shown = null;
/** Only the latest request counts. */
let latest = new AbortController();
/** @type {ReturnType<typeof setTimeout> | undefined} */
let nextRefresh;
/** Resolves once the pointer is up. A row that moved under it would lose the click. @type {Promise<unknown>} */
let released = Promise.resolve();

/** @returns {string} */
function address() {
  return location.hash.slice(2) || "promises";
}

/** @param {{ evenIfStill: boolean }} options A view that stands still says when it was read, and is left as it is. */
async function refresh({ evenIfStill }) {
  clearTimeout(nextRefresh);
  latest.abort();
  latest = new AbortController();
  const superseded = latest.signal;
  const wanted = address();
  const isLeftAlone = wanted === shown && !evenIfStill && view.querySelector("#as-of") !== null;
  const url = isLeftAlone ? "health" : `dashboard/views/${wanted.replace(/^[^?]*/, encodeURIComponent)}`;
  const answer = await request(url, { signal: AbortSignal.any([superseded, AbortSignal.timeout(TIMEOUT_MS)]) });
  await released;
  if (superseded.aborted) return;
  nextRefresh = setTimeout(() => refresh({ evenIfStill: false }), REFRESH_MS);

  const trouble = troubleOf(answer);
  if (trouble) {
    markStale(trouble);
    if (wanted !== shown) showError("This page will come when there is an answer.");
    return;
  }
  if (answer.status !== 200) showError(sentence(String(answer.json.error)));
  else if (!isLeftAlone) show(wanted, parse(answer.text));
  if (answer.status === 401) askForToken(String(answer.json.error));
  markFresh();
}

/**
 * @param {string} wanted
 * @param {DocumentFragment} fresh
 */
function show(wanted, fresh) {
  if (wanted === shown) return patch(view, fresh);
  view.replaceChildren(fresh);
  shown = wanted;
  scrollTo(0, 0);
  view.focus({ preventScroll: true });
}

/** @param {string} text */
function showError(text) {
  if (view.textContent !== text) view.replaceChildren(Object.assign(document.createElement("section"), { textContent: text }));
  shown = null;
}

function navigate() {
  for (const link of element("views", HTMLElement).querySelectorAll("a")) {
    link.ariaCurrent = link.hash.slice(2) === address().split("?")[0] ? "page" : null;
  }
  return refresh({ evenIfStill: true });
}

/** @param {HTMLFormElement} form */
async function act(form) {
  const { go, then } = form.dataset;
  const destination = go ? `${go}&${queryOf(form)}` : then;
  if (!go && !(await submit(form))) return;
  if (destination && destination !== location.hash) {
    location.hash = destination;
    return;
  }
  void refresh({ evenIfStill: true }).then(() => form.reset());
}

view.addEventListener("submit", (event) => {
  event.preventDefault();
  if (!(event.target instanceof HTMLFormElement)) return;
  if (event.target.dataset.go) return void act(event.target);
  // One action at a time, or a slow one's question could take the place of another's.
  if (view.ariaBusy) return;
  view.ariaBusy = "true";
  void act(event.target).finally(() => (view.ariaBusy = null));
});

view.addEventListener("click", (event) => {
  if (event.target instanceof Element && event.target.matches("[data-refresh]")) void refresh({ evenIfStill: true });
});

view.addEventListener("pointerdown", () => {
  released = new Promise((release) => {
    // The click follows at once, and must come first.
    addEventListener("pointerup", () => setTimeout(release), { once: true });
    setTimeout(release, LONGEST_PRESS_MS);
  });
});

addEventListener("hashchange", navigate);
document.addEventListener("visibilitychange", () => refresh({ evenIfStill: false }));
history.scrollRestoration = "manual";
await navigate();

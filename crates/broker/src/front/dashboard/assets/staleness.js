// Marks the page whenever what it shows may no longer be true, and says why.

import { request } from "./broker.js";
import { element, view } from "./page.js";

const STALE_AFTER_MS = 3500;
const WATCH_EVERY_MS = 250;
const PROBE_TIMEOUT_MS = 2000;
const NO_ANSWER = "The broker does not answer.";

const banner = element("stale", HTMLElement);
let answeredAt = new Date();
let hasBeenAnswered = false;

export function markFresh() {
  answeredAt = new Date();
  hasBeenAnswered = true;
  banner.hidden = true;
  view.classList.remove("stale");
}

/** @param {string} trouble */
export function markStale(trouble) {
  const since = hasBeenAnswered ? `Stale since ${answeredAt.toISOString().slice(11, 19)} UTC. ` : "";
  const text = `${since}${trouble} Retrying.`;
  // A screen reader would say it again.
  if (banner.textContent !== text) banner.textContent = text;
  banner.hidden = false;
  view.classList.add("stale");
}

/**
 * Why an answer says nothing of the queues, if that is so.
 * @param {import("./broker.js").Answer} answer
 * @returns {string | null}
 */
export function troubleOf({ status, json }) {
  if (json.code === "unavailable" || json.database === "disconnected") {
    return "The broker is running, but its database is not available.";
  }
  if (json.code === "rate_limited") return "The broker is overloaded.";
  const isFromTheBroker = status === 200 || "code" in json;
  return isFromTheBroker ? null : NO_ANSWER;
}

/** It goes by the clock, since a request may hang, and a tab or a laptop may have slept. */
async function watch() {
  if (!banner.hidden || Date.now() - answeredAt.getTime() < STALE_AFTER_MS) return;
  markStale("The broker has not answered yet.");
  // A file needs no database.
  const probe = await request("dashboard/assets/icon.svg", { signal: AbortSignal.timeout(PROBE_TIMEOUT_MS) });
  if (banner.hidden) return;
  markStale(probe.status === 200 ? "The broker is running, but its database is slow or does not answer." : NO_ANSWER);
}

setInterval(watch, WATCH_EVERY_MS);
document.addEventListener("visibilitychange", watch);

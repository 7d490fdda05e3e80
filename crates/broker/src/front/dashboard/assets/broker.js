// Requests to the broker, and the token that goes with them.

import { element, sentence } from "./page.js";

/**
 * @typedef {object} Answer
 * @property {number | null} status Null if there was none.
 * @property {string} text
 * @property {Record<string, unknown>} json Empty unless the text is JSON, which a proxy's error page is not.
 */

const signIn = element("sign-in", HTMLDialogElement);
const signOut = element("sign-out", HTMLElement);

/**
 * @param {string} url
 * @param {RequestInit} [options]
 * @returns {Promise<Answer>}
 */
export async function request(url, options) {
  const token = sessionStorage.getItem("token");
  signOut.hidden = !token;
  try {
    const response = await fetch(url, { ...options, headers: token ? { authorization: `Bearer ${token}` } : {} });
    const text = await response.text();
    const isJson = response.headers.get("content-type") === "application/json";
    return { status: response.status, text, json: isJson ? JSON.parse(text) : {} };
  } catch {
    return { status: null, text: "", json: {} };
  }
}

/** @param {string} refusal */
export function askForToken(refusal) {
  if (signIn.open) return;
  element("why", HTMLElement).textContent = sessionStorage.getItem("token")
    ? sentence(refusal)
    : "This broker needs a token. The command freshq token makes one.";
  signIn.showModal();
}

signIn.addEventListener("submit", () => {
  const input = element("token", HTMLInputElement);
  // It may have been copied with its header, in quotes, or over several lines.
  const token = input.value.replace(/^.*bearer\s/i, "").replace(/[^\w.-]/g, "");
  sessionStorage.setItem("token", token);
  input.value = "";
});

signOut.addEventListener("click", () => {
  sessionStorage.removeItem("token");
  location.reload();
});

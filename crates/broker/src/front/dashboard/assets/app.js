// Fetches the views that the broker renders, keeps their live parts fresh, and sends forms to the API.

const REFRESH_MS = 1000;
const TIMEOUT_MS = 4000;

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} kind
 * @returns {T}
 */
function element(id, kind) {
  const found = document.getElementById(id);
  if (found instanceof kind) return found;
  throw new Error(`the page lacks #${id}`);
}

const view = element("view", HTMLElement);
const signIn = element("sign-in", HTMLDialogElement);
/** The address of what is shown, or null if it must be drawn anew. @type {string | null} */
let shown = null;
let answeredAt = new Date();

/**
 * @param {string} url
 * @param {RequestInit} options
 * @returns {Promise<Response>}
 */
function request(url, options) {
  const token = sessionStorage.getItem("token");
  element("sign-out", HTMLElement).hidden = !token;
  return fetch(url, { ...options, headers: token ? { authorization: `Bearer ${token}` } : {} });
}

/** @param {boolean} isStale */
function markStale(isStale) {
  const banner = element("stale", HTMLElement);
  if (!isStale) answeredAt = new Date();
  else if (banner.hidden) banner.textContent = `Stale: no answer since ${answeredAt.toLocaleTimeString()}. Retrying.`;
  banner.hidden = !isStale;
  view.classList.toggle("stale", isStale);
}

/** Replaces the live parts, and keeps focus, scrolling and selected text. @param {DocumentFragment} fresh */
function patch(fresh) {
  for (const part of fresh.querySelectorAll("[data-live]")) {
    const old = document.getElementById(part.id);
    const selection = getSelection();
    if (!old || old.isEqualNode(part) || (selection?.type === "Range" && old.contains(selection.anchorNode))) continue;
    const stops = [...old.querySelectorAll("a, [tabindex]")];
    const focused = stops.findIndex((stop) => stop === document.activeElement);
    const scrolled = stops.map((stop) => stop.scrollLeft);
    old.replaceWith(part);
    part.querySelectorAll("a, [tabindex]").forEach((stop, index) => {
      stop.scrollLeft = scrolled[index] ?? 0;
      if (index === focused && stop instanceof HTMLElement) stop.focus({ preventScroll: true });
    });
  }
}

async function refresh() {
  const address = location.hash.slice(2) || "promises";
  const stands = address === shown && !view.querySelector("[data-live]");
  const url = stands ? "health" : `dashboard/views/${address.replace(/^[^?]*/, encodeURIComponent)}`;
  const response = await request(url, { signal: AbortSignal.timeout(TIMEOUT_MS) }).catch(() => null);
  const text = await response?.text().catch(() => undefined);
  if (address !== (location.hash.slice(2) || "promises")) return;
  markStale(!response || text === undefined || response.status >= 500);
  if (!response || text === undefined || response.status >= 500 || stands) return;
  if (!response.ok) {
    const error = JSON.parse(text).error;
    view.replaceChildren(Object.assign(document.createElement("section"), { textContent: error }));
    shown = null;
    if (response.status === 401 && !signIn.open) {
      element("why", HTMLElement).textContent = sessionStorage.getItem("token") ? error : "This broker needs a token.";
      signIn.showModal();
    }
    return;
  }
  const template = document.createElement("template");
  template.innerHTML = text;
  if (address === shown) patch(template.content);
  else view.replaceChildren(template.content);
  shown = address;
  for (const link of element("views", HTMLElement).querySelectorAll("a")) {
    link.ariaCurrent = link.hash.slice(2) === address.split("?")[0] ? "page" : null;
  }
}

/**
 * @param {string} question
 * @returns {Promise<boolean>}
 */
function confirmed(question) {
  const dialog = element("confirm", HTMLDialogElement);
  element("question", HTMLElement).textContent = question;
  dialog.returnValue = "no";
  dialog.showModal();
  return new Promise((answer) => {
    dialog.addEventListener("close", () => answer(dialog.returnValue === "yes"), { once: true });
  });
}

/**
 * A field of a request's body. JSON goes in as it was typed, so that its numbers keep their digits.
 * @param {HTMLInputElement} input
 * @returns {string}
 */
function fieldOf(input) {
  const json = "json" in input.dataset ? input.value : JSON.stringify(valueOf(input));
  return `${JSON.stringify(input.name)}:${json}`;
}

/**
 * @param {HTMLInputElement} input
 * @returns {string | number | boolean | null}
 */
function valueOf(input) {
  if (input.type === "checkbox") return input.checked;
  if (input.type === "number") return input.valueAsNumber;
  if (input.type === "datetime-local") return new Date(input.value).toISOString();
  return input.value || null;
}

/** @param {HTMLFormElement} form */
async function send(form) {
  const { api = "", method = "POST", confirm, done = "", then } = form.dataset;
  if (confirm && !(await confirmed(confirm))) return;
  const inputs = [...form.querySelectorAll("input")];
  const path = inputs.filter((input) => "inPath" in input.dataset).map((input) => encodeURIComponent(input.value));
  const fields = inputs.filter((input) => !("inPath" in input.dataset)).map(fieldOf);
  const outcome = await request([api, ...path].join("/"), { method, body: `{${fields.join(",")}}` })
    .then((response) => response.json())
    .then((reply) => reply.error ?? (reply.ok === false ? reply.reason : null))
    .catch(() => "The broker did not answer, so this may or may not have been done.");
  const notice = element("notice", HTMLElement);
  notice.textContent = outcome ?? done;
  notice.className = outcome ? "failed" : "";
  setTimeout(() => notice.textContent === (outcome ?? done) && notice.replaceChildren(), 6000);
  if (outcome) return;
  shown = null;
  if (then) location.hash = then;
  await refresh();
}

view.addEventListener("submit", (event) => {
  event.preventDefault();
  const form = event.target;
  if (!(form instanceof HTMLFormElement)) return;
  if (!form.dataset.go) return void send(form);
  const fields = [...new FormData(form)].map(([name, value]) => [name, String(value)]);
  shown = null;
  location.hash = `${form.dataset.go}&${new URLSearchParams(fields)}`;
});

signIn.addEventListener("submit", () => {
  const token = element("token", HTMLInputElement);
  sessionStorage.setItem("token", token.value.replace(/[^\w.-]/g, ""));
  token.value = "";
});

element("sign-out", HTMLElement).addEventListener("click", () => {
  sessionStorage.removeItem("token");
  location.reload();
});

addEventListener("hashchange", () => refresh().then(() => view.focus({ preventScroll: true })));

for (;;) {
  await refresh().catch(() => markStale(true));
  await new Promise((wake) => setTimeout(wake, REFRESH_MS));
}

// The fixed parts of the page.

const NOTICE_MS = 6000;

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} kind
 * @returns {T}
 */
export function element(id, kind) {
  const found = document.getElementById(id);
  if (found instanceof kind) return found;
  throw new Error(`the page lacks #${id}`);
}

export const view = element("view", HTMLElement);

/**
 * @param {string} html As the broker rendered it.
 * @returns {DocumentFragment}
 */
export function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  const brokerUrl = new URL(".", location.href).href.slice(0, -1);
  for (const place of template.content.querySelectorAll("[data-broker-url]")) place.textContent = brokerUrl;
  return template.content;
}

/**
 * The broker's errors are phrases.
 * @param {string} phrase
 * @returns {string}
 */
export function sentence(phrase) {
  return phrase.charAt(0).toUpperCase() + phrase.slice(1) + (phrase.endsWith(".") ? "" : ".");
}

/** @type {ReturnType<typeof setTimeout> | undefined} */
let noticeTimer;

/**
 * @param {string} text
 * @param {"done" | "failed"} kind
 */
export function notify(text, kind) {
  const notice = element("notice", HTMLElement);
  notice.textContent = text;
  notice.className = kind;
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => notice.replaceChildren(), NOTICE_MS);
}

/**
 * @param {string} question
 * @returns {Promise<boolean>}
 */
export function confirmed(question) {
  const dialog = element("confirm", HTMLDialogElement);
  element("question", HTMLElement).textContent = question;
  dialog.returnValue = "no";
  dialog.showModal();
  return new Promise((answer) => {
    dialog.addEventListener("close", () => answer(dialog.returnValue === "yes"), { once: true });
  });
}

// Sends forms to the API, as their attributes say. `forms.rs` describes those.

import { request } from "./broker.js";
import { confirmed, notify, parse, sentence } from "./page.js";
import { isChanged } from "./patch.js";

const TIMEOUT_MS = 60_000;
const UNKNOWN_OUTCOME = "The broker did not answer, so this may or may not have been done.";

/**
 * @param {HTMLFormElement} form
 * @returns {Promise<boolean>} Whether the broker has accepted it.
 */
export async function submit(form) {
  if (!check(form)) return false;
  const toSend = form.dataset.ask ? await formFromBroker(form) : form;
  if (!toSend) return false;
  // All is read before the question is asked, since the page goes on changing meanwhile.
  const { method = "POST", question, done = "", nothingDone } = toSend.dataset;
  const url = urlOf(toSend);
  const body = bodyOf(toSend);
  if (question && !(await confirmed(question))) return false;

  const { status, json } = await request(url, { method, body, signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (status === null || status >= 300 || json.ok === false) {
    showRefusal(form, json);
    return false;
  }
  if (nothingDone && (json.count === 0 || json.deleted === false)) notify(nothingDone, "failed");
  else notify(done.replace("{count}", String(json.count)), "done");
  return true;
}

/**
 * Its fields as a query, without the spaces that come with pasting.
 * @param {HTMLFormElement} form
 * @returns {URLSearchParams}
 */
export function queryOf(form) {
  const fields = form.querySelectorAll("input, select");
  const query = new URLSearchParams();
  for (const field of fields) {
    if (!(field instanceof HTMLInputElement || field instanceof HTMLSelectElement)) continue;
    query.set(field.name, field.type === "hidden" ? field.value : field.value.trim());
  }
  return query;
}

/**
 * Lets the broker work out what a form would do. It answers with the form to send, which has the question.
 * @param {HTMLFormElement} form
 * @returns {Promise<HTMLFormElement | null>}
 */
async function formFromBroker(form) {
  const url = `dashboard/views/${form.dataset.ask}?${queryOf(form)}`;
  const { status, text, json } = await request(url, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (status === 200) return parse(text).querySelector("form");
  showRefusal(form, { error: "the broker did not answer", ...json });
  return null;
}

/**
 * Says under each field what is wrong with it.
 * @param {HTMLFormElement} form
 * @returns {boolean} Whether nothing is.
 */
function check(form) {
  const inputs = [...form.querySelectorAll("input")];
  for (const input of inputs) showProblem(input, problemOf(input));
  const firstWrong = inputs.find(problemOf);
  firstWrong?.focus();
  return !firstWrong;
}

/**
 * @param {HTMLInputElement} input
 * @returns {string}
 */
function problemOf(input) {
  if (input.validity.stepMismatch) return "Must be a whole number.";
  if (!input.validity.valid) return input.validationMessage;
  if (input.required && !input.value.trim()) return "Must not be empty.";
  try {
    if ("json" in input.dataset) JSON.parse(input.value);
    return "";
  } catch {
    return 'Must be JSON, such as {"hello": "world"}.';
  }
}

/**
 * @param {HTMLInputElement} input
 * @param {string} problem
 */
function showProblem(input, problem) {
  input.labels?.[0]?.querySelector(".problem")?.replaceChildren(problem);
}

/**
 * The API begins an error with the name of the field at fault. People know a field by its label.
 * @param {HTMLFormElement} form
 * @param {Record<string, unknown>} reply
 */
function showRefusal(form, reply) {
  const error = String(reply.error ?? reply.reason ?? UNKNOWN_OUTCOME);
  const labelled = [...form.querySelectorAll("input")].filter((input) => input.labels?.length);
  const atFault = labelled.find((input) => error.startsWith(`${input.name}: `));
  if (!atFault) return notify(sentence(error), "failed");
  const labelOf = (/** @type {string} */ name) => {
    const label = labelled.find((input) => input.name === name)?.labels?.[0]?.querySelector("span");
    return label ? `“${label.textContent}”` : name;
  };
  const problem = error.slice(`${atFault.name}: `.length).replace(/\b[a-z]+[A-Z]\w*/g, labelOf);
  showProblem(atFault, sentence(problem));
  atFault.focus();
}

/**
 * @param {HTMLFormElement} form
 * @returns {string}
 */
function urlOf(form) {
  const inPath = [...form.querySelectorAll("input")].filter((input) => "inPath" in input.dataset);
  return [form.dataset.api, ...inPath.map((input) => encodeURIComponent(input.value))].join("/");
}

/**
 * @param {HTMLFormElement} form
 * @returns {string}
 */
function bodyOf(form) {
  const inBody = [...form.querySelectorAll("input")].filter((input) => !("inPath" in input.dataset));
  const sent = form.dataset.method === "PATCH" ? inBody.filter(isChanged) : inBody;
  return `{${sent.map((input) => `${JSON.stringify(input.name)}:${jsonOf(input)}`).join(",")}}`;
}

/**
 * JSON goes in as it was typed, so that its numbers keep their digits.
 * @param {HTMLInputElement} input
 * @returns {string}
 */
function jsonOf(input) {
  if ("json" in input.dataset) return input.value;
  if (input.type === "checkbox") return JSON.stringify(input.checked);
  if (input.type === "number") return JSON.stringify(input.valueAsNumber);
  return JSON.stringify(input.value || null);
}

// Brings what is on the page up to date in place. Since its elements stay, so do clicks on them, focus, selected text
// and whatever is being typed.

/**
 * @param {HTMLElement} root
 * @param {DocumentFragment} fresh
 */
export function patch(root, fresh) {
  const focused = document.activeElement;
  const top = focused?.getBoundingClientRect().top ?? 0;
  patchChildren(root, fresh);
  if (!(focused instanceof HTMLElement) || !root.contains(focused)) return;
  // An element that has moved among its siblings has lost its focus.
  if (document.activeElement !== focused) focused.focus({ preventScroll: true });
  const isBeingTypedIn = focused instanceof HTMLInputElement && top >= 0 && top < innerHeight;
  if (isBeingTypedIn) scrollBy(0, focused.getBoundingClientRect().top - top);
}

/**
 * @param {Node} old
 * @param {Node} fresh
 */
function patchChildren(old, fresh) {
  const olds = childrenByKey(old);
  const wanted = childrenByKey(fresh);
  for (const [key, child] of olds) if (!wanted.has(key)) child.remove();
  let place = old.firstChild;
  for (const [key, freshChild] of wanted) {
    const child = olds.get(key) ?? freshChild;
    if (child === place) place = child.nextSibling;
    else old.insertBefore(child, place);
    if (child !== freshChild) patchNode(child, freshChild);
  }
}

/**
 * A child is known by its id or `data-key` and, among those that are alike in that, by its place.
 * @param {Node} parent
 * @returns {Map<string, ChildNode>}
 */
function childrenByKey(parent) {
  /** @type {Map<string, ChildNode>} */
  const children = new Map();
  /** @type {Map<string, number>} */
  const counts = new Map();
  for (const child of parent.childNodes) {
    const name = child instanceof Element ? (child.getAttribute("id") ?? child.getAttribute("data-key")) : null;
    const kind = `${child.nodeName} ${name}`;
    const earlier = counts.get(kind) ?? 0;
    counts.set(kind, earlier + 1);
    children.set(`${kind} ${earlier}`, child);
  }
  return children;
}

/**
 * @param {Node} old
 * @param {Node} fresh
 */
function patchNode(old, fresh) {
  if (!(old instanceof Element && fresh instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  // What is wrong with a field is the page's to say, not the broker's.
  if (old.matches(".problem") || old.isEqualNode(fresh)) return;
  const isUntouchedInput = old instanceof HTMLInputElement && !isChanged(old);
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  if (isUntouchedInput) {
    if (old.type === "checkbox") old.checked = old.defaultChecked;
    else old.value = old.defaultValue;
  }
  patchChildren(old, fresh);
}

/**
 * Whether the user has made it differ from what the broker last said.
 * @param {HTMLInputElement} input
 * @returns {boolean}
 */
export function isChanged(input) {
  return input.type === "checkbox" ? input.checked !== input.defaultChecked : input.value !== input.defaultValue;
}

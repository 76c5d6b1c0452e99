// Changes a part of the page into newer HTML, and keeps the elements that stay. So focus, typing and scrolling go on.

export const parse = (html) => Object.assign(document.createElement("template"), { innerHTML: html }).content;

// A button that is being pressed must never turn into one that does something else.
const keyOf = (node) => node.id || node.dataset?.choose;

/** `isBusy` tells the controls whose value the server has not seen yet. */
export function morph(parent, fresh, isBusy = () => false) {
  let cursor = parent.firstChild;
  for (const node of [...fresh.childNodes]) {
    let match = cursor;
    while (keyOf(node) && match && keyOf(match) !== keyOf(node)) match = match.nextSibling;
    if (match?.nodeName !== node.nodeName || keyOf(match) !== keyOf(node)) {
      parent.insertBefore(node, cursor);
      continue;
    }
    while (cursor !== match) cursor = remove(cursor);
    cursor = match.nextSibling;
    update(match, node, isBusy);
  }
  while (cursor) cursor = remove(cursor);
}

function remove(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

function update(old, fresh, isBusy) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  const { value, checked } = fresh;
  const isControl = old.matches("input, select, textarea");
  const isInUse = isControl && old.name === fresh.name && (isBusy(old) || (old === document.activeElement && old.type !== "radio"));
  const typed = old.value;
  for (const { name } of [...old.attributes]) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (name !== "open" && old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  if (!isInUse) morph(old, fresh, isBusy);
  if (isInUse && old.value !== typed) old.value = typed;
  if (isControl && !isInUse) Object.assign(old, old.type === "radio" ? { checked } : { value });
}

// Makes elements and keeps them up to date. They are made from text nodes alone, so no name can become markup.

export const byId = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter((child) => child);

// `spec` is a tag and its classes, as in "p.muted.small". Children may be nested in arrays, and false ones are left out.
export function element(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const made = document.createElement(tag);
  if (classes.length) made.className = classes.join(" ");
  for (const child of present(children)) made.append(child);
  return made;
}

export function having(attributes, made) {
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

export const shape = (tag, attributes) => having(attributes, document.createElementNS("http://www.w3.org/2000/svg", tag));

// An element with a key stays the same element when others come or go around it.
export const keyed = (key, made) => having({ "data-key": key }, made);

// Changes only what differs, so that scrolling, focus and selected text survive an update.
export function fill(parent, ...children) {
  const wanted = element("div", children);
  parent.hidden = !wanted.firstChild;
  updateChildren(parent, wanted);
}

const kindOf = (node) => `${node.nodeName} ${node.dataset?.key ?? node.classList?.[0] ?? ""}`;

function updateChildren(parent, wanted) {
  const spare = grouped([...parent.childNodes].reverse(), kindOf);
  const pairs = [...wanted.childNodes].map((fresh) => [spare.get(kindOf(fresh))?.pop(), fresh]);
  for (const unused of [...spare.values()].flat()) unused.remove();
  let next = parent.firstChild;
  for (const [old, fresh] of pairs) {
    if (old && old === next) next = next.nextSibling;
    else parent.insertBefore(old ?? fresh, next);
    if (old && !old.isEqualNode(fresh)) update(old, fresh);
  }
}

function update(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  updateChildren(old, fresh);
}

export function grouped(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (groups.has(key)) groups.get(key).push(item);
    else groups.set(key, [item]);
  }
  return groups;
}

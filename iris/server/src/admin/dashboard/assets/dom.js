// Building elements and putting them on the page. A string only ever becomes text.

export const byId = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** Attributes and children that are null, undefined or false are left out. */
export function h(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

export function table(headings, rows) {
  const head = h("tr", {}, headings.map((text) => h("th", { scope: "col" }, text)));
  return h("table", {}, h("thead", {}, head), h("tbody", {}, rows));
}

export const row = (key, ...cells) => h("tr", { "data-key": key }, cells.map((cell) => h("td", {}, cell)));

/** Changes only what differs, so that focus, selection and scrolling outlast each refresh. */
export function render(parent, ...children) {
  const focused = document.activeElement;
  patchChildren(parent, h("div", {}, children));
  if (focused?.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

function patchChildren(parent, model) {
  const spare = Map.groupBy(parent.childNodes, identity);
  const nodes = [...model.childNodes].map((desired) => patch(spare.get(identity(desired))?.shift(), desired));
  for (const unused of spare.values()) unused.forEach((node) => node.remove());
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function patch(node, desired) {
  if (!node) return desired;
  if (node.isEqualNode(desired)) return node;
  if (node.nodeType === Node.TEXT_NODE) return Object.assign(node, { data: desired.data });
  for (const name of node.getAttributeNames()) {
    if (!desired.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of desired.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  patchChildren(node, desired);
  return node;
}

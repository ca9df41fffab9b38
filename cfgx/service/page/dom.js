// Text enters the page only as text nodes, so that nothing a user pastes can become markup.

export const byId = (id) => document.getElementById(id);
const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...present(children));
  return node;
}

export const fill = (holder, ...children) => holder.replaceChildren(...present(children));
export const code = (text) => element("code", {}, text);
export const dim = (...children) => element("p", { className: "dim" }, ...children);
export const tag = (word) => element("span", { className: `tag ${word}` }, word);
export const option = (value, label = value) => element("option", { value }, label);
export const section = (title, ...children) => element("section", {}, element("h2", {}, title), ...children);
export const list = (items) => element("ul", {}, items.map((item) => element("li", {}, item)));
export const button = (label, onclick, className = "") => element("button", { type: "button", className, onclick }, label);

// On a narrow screen each row becomes a card, and each cell shows its `data-label`.
export function table(id, titles, rows) {
  const cell = (content, at) => {
    const node = element("td", {}, content);
    node.dataset.label = titles[at];
    return node;
  };
  const head = element("tr", {}, titles.map((title) => element("th", {}, title)));
  const body = rows.map((cells) => element("tr", {}, cells.map(cell)));
  return element("table", { id }, element("thead", {}, head), element("tbody", {}, body));
}

// Setting a field to the value that it has would move its cursor.
export function setValue(field, value) {
  if (field.value !== value) field.value = value;
}

// Rebuilds only when `what` has changed, so that the focus and the scroll position stay.
const drawn = new WeakMap();
export function redraw(holder, what, build) {
  if (drawn.has(holder) && drawn.get(holder) === what) return;
  drawn.set(holder, what);
  fill(holder, build());
}

export function showTabs(holder, names, current, choose) {
  redraw(holder, JSON.stringify(names), () => names.map((name) => button(name, () => choose(name))));
  names.forEach((name, at) => holder.children[at].setAttribute("aria-pressed", name === current));
}

export function saveAs(blob, name) {
  const link = element("a", { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

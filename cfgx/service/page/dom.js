// Text enters the page only as text nodes, so that nothing a user pastes can become markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter((child) => child !== null && child !== undefined));
  return node;
}

export function showTabs(holder, names, current, choose) {
  holder.replaceChildren(
    ...names.map((name) =>
      element("button", { type: "button", ariaPressed: String(name === current), onclick: () => choose(name) }, name),
    ),
  );
}

export function saveAs(blob, name) {
  const link = element("a", { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

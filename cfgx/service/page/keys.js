// The searchable table of all keys, with their counterparts in the other frameworks.
import { byId, code, dim, element, fill, option, table } from "./dom.js";
import { ask, UNREACHABLE } from "./service.js";

const PAGE = 60;
let keys;
let loading;

const plain = (text) => text.toLowerCase().replaceAll("-", "_").replace(/^_+/, "");
const withCode = (text) => text.split("`").map((part, at) => (at % 2 ? code(part) : part));

export function showKeys() {
  loading ??= load().catch(() => {
    loading = null;
    fill(byId("key-count"), UNREACHABLE);
  });
}

async function load() {
  fill(byId("key-count"), "Loading…");
  keys = (await ask("keys")).keys.map((key) => {
    const others = Object.values(key.counterparts).flat();
    return { ...key, names: key.spellings.map(plain), text: plain([...key.spellings, ...others, key.description].join(" ")), others };
  });
  byId("key-dialect").append(...[...new Set(keys.map(({ dialect }) => dialect))].map((name) => option(name)));
  byId("key-search").oninput = byId("key-dialect").oninput = () => draw(PAGE);
  draw(PAGE);
}

function draw(limit) {
  const [words, dialect] = [byId("key-search").value.trim().split(/\s+/).map(plain), byId("key-dialect").value];
  const query = words.join("_");
  // The key of that name comes first, then keys with it in their names; among equals, those that have counterparts.
  const rank = ({ names, others }) => 2 * (names.includes(query) ? 0 : names.some((name) => name.includes(query)) ? 1 : 2) + !others.length;
  const found = keys
    .filter((key) => (!dialect || key.dialect === dialect) && words.every((word) => key.text.includes(word)))
    .sort((a, b) => rank(a) - rank(b));
  fill(byId("key-count"), `${found.length.toLocaleString("en")} of ${keys.length.toLocaleString("en")} keys`);
  fill(byId("key-rows"),
    found.length ? table("key-list", ["Key", "Framework", "Meaning", "Counterparts"], found.slice(0, limit).map(row)) : dim("No key matches. Try fewer words."),
    found.length > limit && element("button", { type: "button", onclick: () => draw(limit + 5 * PAGE) }, "Show more"));
}

function row({ name, dialect, description, default: preset, until, counterparts, qualifiers }) {
  const notes = [preset !== null && `Default: ${JSON.stringify(preset)}.`, until && `Last release with it: ${until}.`];
  const spelled = (other, names) => names.flatMap((each, at) => [at ? ", " : "", code(each), qualifiers[other]?.[each] && ` (${qualifiers[other][each].replaceAll("`", "")})`]);
  const others = Object.entries(counterparts)
    .filter(([, names]) => names.length)
    .map(([other, names]) => element("div", {}, element("span", { className: "dim" }, `${other}: `), spelled(other, names)));
  return [code(name), dialect, [...withCode(description), " ", element("small", {}, notes.filter(Boolean).join(" "))], others];
}

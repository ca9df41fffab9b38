// The job's files, and the text area that edits one of them.
import { byId, showTabs } from "./dom.js";

// It has no suffix, so the syntax is told from the text.
const PASTED = "pasted";
const area = byId("source");
let files = new Map();
let current;
let changed = () => {};

export const texts = () => Object.fromEntries([...files].filter(([, text]) => text.trim()));
export const has = (name) => files.has(name);

export function load(entries) {
  files = new Map(entries.length ? entries : [[PASTED, ""]]);
  open(files.keys().next().value);
}

export function reveal(name, line) {
  open(name);
  const lines = area.value.split("\n");
  const start = lines.slice(0, line - 1).reduce((sum, text) => sum + text.length + 1, 0);
  area.focus({ preventScroll: true });
  area.setSelectionRange(start, start + (lines[line - 1] ?? "").length);
  area.scrollTop = (line - 1) * parseFloat(getComputedStyle(area).lineHeight) - area.clientHeight / 2;
  area.scrollIntoView({ block: "nearest" });
}

export function start(onChange, onFiles) {
  changed = onChange;
  area.oninput = () => {
    files.set(current, area.value);
    number();
    changed();
  };
  area.onscroll = () => (byId("gutter").scrollTop = area.scrollTop);
  const take = async (list) => {
    const added = await Promise.all([...list].map(async (file) => [file.name, await decode(file)]));
    load([...Object.entries(texts()), ...added]);
    onFiles();
  };
  byId("open").onclick = () => byId("picker").click();
  byId("picker").onchange = ({ target }) => take(target.files).then(() => (target.value = ""));
  document.ondragover = (event) => event.preventDefault();
  document.ondrop = (event) => {
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    take(event.dataTransfer.files);
  };
  load([]);
}

function open(name) {
  current = name;
  area.value = files.get(name);
  area.scrollTop = 0;
  showTabs(byId("source-tabs"), [...files.keys()], name, open);
  number();
}

function number() {
  const count = area.value.split("\n").length;
  byId("gutter").textContent = Array.from({ length: count + 2 }, (_, at) => (at < count ? at + 1 : "")).join("\n");
}

// UTF-8, unless a byte-order mark names another codec. An unknown byte shows as U+FFFD.
async function decode(file) {
  const bytes = new Uint8Array(await file.arrayBuffer());
  const marked = { "255,254": "utf-16le", "254,255": "utf-16be" }[bytes.slice(0, 2).join()];
  return new TextDecoder(marked ?? "utf-8").decode(bytes);
}

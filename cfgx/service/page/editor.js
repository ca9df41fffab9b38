// The pane that shows one job: its files, the text of one of them, and its facts.
import { byId, option, redraw, setValue, showTabs } from "./dom.js";
import * as intake from "./intake.js";
import * as jobs from "./job.js";
import { arePairs, catalog } from "./service.js";
import { changeJob, state, subscribe, update } from "./store.js";

const FACTS = ["from", "release", "world", "set"];
export const editors = {};

// `refresh` is called after a change that is complete in itself, unlike typing.
export function createEditor(slot, letter, refresh) {
  const pane = byId(slot);
  pane.append(byId("job-pane").content.cloneNode(true));
  const parts = {};
  for (const node of pane.querySelectorAll("[data-id]")) {
    parts[node.dataset.id] = node;
    node.id = node.dataset.id + (slot === "first" ? "" : "-b");
  }
  parts.letter.textContent = letter;
  parts.from.append(...catalog.dialects.map((name) => option(name)));
  if (slot !== "first") parts.source.setAttribute("aria-label", "Text of job B");

  let chosen = 0; // the file on display
  const editor = (editors[slot] = {
    slot,
    parts,
    job: () => state.work[slot],
    file: () => editor.job().files[chosen] ?? editor.job().files[0],
    show(name) {
      chosen = editor.job().files.findIndex((file) => file.name === name);
      draw(editor);
    },
    commit(job, undo) {
      changeJob(slot, job, undo);
      refresh();
    },
  });
  listenToText(editor);
  listenToFiles(editor);
  listenToFacts(editor);
  subscribe(() => draw(editor));
}

function draw({ parts, job, file, show }) {
  const names = job().files.map(({ name }) => name);
  showTabs(parts["source-tabs"], names, file().name, show);
  setValue(parts.source, file().text);
  if (document.activeElement !== parts["file-name"]) setValue(parts["file-name"], file().name);
  const lines = file().text.split("\n").length;
  redraw(parts.gutter, lines, () => `${Array.from({ length: lines }, (_, at) => at + 1).join("\n")}\n\n\n`);
  redraw(parts.entry, JSON.stringify(names), () => [option("", "detect"), ...names.map((name) => option(name))]);
  setValue(parts.entry, job().entry);
  for (const name of FACTS) setValue(parts[name], job().facts[name]);
  parts.release.disabled = !job().facts.from;
  parts.set.setCustomValidity(arePairs(job().facts.set) ? "" : parts.set.title);
}

function listenToText({ slot, parts, job, file }) {
  const area = parts.source;
  let selected = 0;
  area.onbeforeinput = () => (selected = area.selectionEnd - area.selectionStart);
  area.onscroll = () => (parts.gutter.scrollTop = area.scrollTop);
  area.oninput = () => {
    const [{ name, text: old }, text] = [file(), area.value];
    const isReplaced = old.trim() && (selected > old.length / 2 || !text.trim());
    selected = 0;
    if (isReplaced) changeJob(slot, jobs.withReplacedText(job(), name, text), "The text was replaced, so this is a new job.");
    else changeJob(slot, jobs.withTypedText(job(), name, text, !old.trim()));
  };
}

function listenToFiles(editor) {
  const { slot, parts, job, file, show, commit } = editor;
  parts.open.onclick = () => parts.picker.click();
  parts["open-folder"].onclick = () => parts["folder-picker"].click();
  parts.picker.onchange = parts["folder-picker"].onchange = async ({ target }) => {
    if (target.files.length) await take(editor, intake.picked(target.files));
    target.value = "";
  };
  parts["new-file"].onclick = () => {
    changeJob(slot, jobs.withNewFile(job()));
    show(job().files.at(-1).name);
    parts.source.focus();
  };
  parts.clear.onclick = () => commit(jobs.newJob(), "The job was cleared.");
  parts.remove.onclick = () => commit(jobs.withoutFile(job(), file().name), `${file().name} was removed.`);
  parts["file-name"].onchange = ({ target }) => {
    const [old, name] = [file().name, target.value.trim()];
    if (name && !jobs.fileNamed(job(), name)) return commit(jobs.renamed(job(), old, name));
    target.value = old;
    if (name !== old) update({ notice: `${old} was not renamed, because each file needs a name of its own.` });
  };
}

function listenToFacts({ slot, parts, job, commit }) {
  for (const name of FACTS) parts[name].oninput = ({ target }) => changeJob(slot, jobs.withFacts(job(), { [name]: target.value }));
  parts.from.onchange = () => commit(jobs.withFacts(job(), { from: parts.from.value, release: "" }));
  parts.entry.onchange = () => startFrom(slot, parts.entry.value);
}

export function startFrom(slot, name) {
  const { job, commit, show } = editors[slot];
  commit(jobs.withEntry(job(), name), name ? `The job now starts from ${name}.` : "The entry file is now detected.");
  show(name);
}

export async function take({ job, commit, show }, reading) {
  const unreadable = { files: [], problems: ["The browser could not read those files. Use Add files instead."] };
  const { files, problems } = await reading.catch(() => unreadable);
  if (files.length) {
    const next = jobs.withFiles(job(), files);
    commit(next, next.id === job().id ? "The files were added to the job." : "These files make a new job.");
    show(next.files.at(-files.length).name);
  }
  if (problems.length) update({ notice: problems.join(" ") });
}

export function reveal(slot, name, line) {
  editors[slot].show(name);
  const area = editors[slot].parts.source;
  const lines = area.value.split("\n");
  const start = lines.slice(0, line - 1).reduce((sum, text) => sum + text.length + 1, 0);
  area.focus({ preventScroll: true });
  area.setSelectionRange(start, start + (lines[line - 1] ?? "").length);
  area.scrollTop = (line - 1) * parseFloat(getComputedStyle(area).lineHeight) - area.clientHeight / 2;
  area.scrollIntoView({ block: "nearest" });
}

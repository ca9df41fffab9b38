// What the reports of several tasks share.
import { button, dim, element, section, table } from "../dom.js";
import { editors } from "../editor.js";
import { withTexts } from "../job.js";
import { nameOf } from "../service.js";

const COVERAGE = { compared: "Compared as text", "not-compared": "Not compared", "not-stated": "Not stated on both sides" };

export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
export const shown = (value) => (value === null ? "" : typeof value === "string" ? value : JSON.stringify(value));
export const hardwareOptions = ({ gpu, hostMemory }) => [gpu, hostMemory];
export const columns = (...sections) => element("div", { className: "columns" }, sections);

export function coverage(covered) {
  const parts = (kind) => Object.keys(covered).filter((part) => covered[part] === kind).map((part) => (part === "state" ? "checkpoint" : part));
  const sentences = Object.entries(COVERAGE).map(([kind, words]) => parts(kind).length > 0 && `${words}: ${parts(kind).join(", ")}. `);
  return element("p", { id: "covered", className: "dim" }, sentences, "Nothing was run.");
}

// Each row is a name, the words for the first job, and those for the second.
export function sideBySide(title, names, rows) {
  const second = (words) => (words === "same" ? element("span", { className: "dim" }, words) : element("b", {}, words));
  return section(title, table("summary", ["", ...names], rows.map(([name, first, ...rest]) => [name, first, ...rest.map(second)])));
}

// The server draws it, and escapes the text in it.
export function learningRate(svg) {
  const chart = svg ? new DOMParser().parseFromString(svg, "text/html").body.firstChild : dim("The job does not show its schedule.");
  return section("Learning rate", element("div", { id: "curves" }, chart));
}

const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", String.raw`'\''`)}'`);

// `options` holds each option's value, or its list of values.
export function smokeRun(words, options, advice, ...switches) {
  const spelled = (name, value) => (String(value).startsWith("-") ? [`--${name}=${value}`] : [`--${name}`, String(value)]);
  const given = Object.entries(options).flatMap(([name, values]) => [values].flat().filter(Boolean).flatMap((value) => spelled(name, value)));
  const command = ["cfgx", ...words, ...given, ...switches].map(quoted).join(" ");
  return section("Smoke run",
    dim("The page compares only text. This command trains both jobs for a few steps on a small model, and compares the runs. ", advice),
    element("pre", { id: "smoke-run", className: "command" }, command));
}

export const assignments = (values) => Object.entries(values).map(([name, value]) => `${name}=${value}`);

// For an answer that edits the job's own files. `adjust` changes the facts that the edit outdates.
export function edit({ work, opened, answer }, label, done, adjust = (job) => job) {
  const texts = Object.fromEntries(Object.entries(answer.contents).map(([path, text]) => [nameOf(opened[0], path), text]));
  const apply = () => editors.first.commit(adjust(withTexts(work.first, texts)), done);
  return { files: answer.diff ? { "changes.diff": answer.diff, ...texts } : {}, apply: element("p", {}, button(label, apply, "action")) };
}

// Errors, warnings and notes, each with its place and its next step.
import { button, code, element, tag } from "./dom.js";
import { reveal } from "./editor.js";
import { inPageTerms } from "./hints.js";
import { fileNamed } from "./job.js";
import { nameOf } from "./service.js";

const SEVERITIES = ["error", "warning", "info"];
// Their messages are about cfgx's options. Those of other codes may name the job's own flags.
const ABOUT_OPTIONS = ["invalid-option", "unused-set", "missing-fact"];

export const sortedBy = (items, key, order) => items.toSorted((a, b) => order.indexOf(a[key]) - order.indexOf(b[key]));

export function place({ work, opened }, { path, line, slot = "first" }) {
  if (!line) return null;
  const name = nameOf(opened[slot === "first" ? 0 : 1], path);
  const label = `${name}:${line}`;
  return fileNamed(work[slot], name) ? button(label, () => reveal(slot, name, line), "link") : label;
}

// A finding's `action` stands in for its hint.
export function findingList(result, findings) {
  const item = (finding) => {
    const { slot, severity } = finding;
    const message = inPageTerms(finding.message, { slot, onlySet: !ABOUT_OPTIONS.includes(finding.code) });
    const job = result.opened.length > 1 && slot && element("b", {}, slot === "first" ? "A: " : "B: ");
    return element("li", {}, tag(severity), element("div", {},
      element("div", {}, job, message, " ", place(result, finding), " ", element("span", { className: "dim" }, code(finding.code))),
      element("div", { className: "dim" }, finding.action ?? inPageTerms(finding.hint, { slot }))));
  };
  const sorted = sortedBy(findings, "severity", SEVERITIES);
  const [notes, others] = [true, false].map((wanted) => sorted.filter(({ severity }) => (severity === "info") === wanted));
  const title = `${notes.length} ${notes.length === 1 ? "note" : "notes"} on how the job was read`;
  return [
    element("ul", {}, others.map(item)),
    notes.length > 0 && element("details", {}, element("summary", {}, title), element("ul", {}, notes.map(item))),
  ];
}

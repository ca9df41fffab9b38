// The findings, the job before and after, and the ledger.
import { byId, element } from "./dom.js";
import * as editor from "./editor.js";

const FATES = ["changed", "unknown", "manual", "inert", "equivalent", "exact"];
const COVERAGE = { compared: "Compared as text", "not-compared": "Not compared", "not-stated": "Not stated on both sides" };
const SEVERITIES = ["error", "warning", "info"];

const tag = (word) => element("span", { className: `tag ${word}` }, word);
const row = (kind, ...cells) => element("tr", {}, ...cells.map((cell) => element(kind, {}, cell)));
const sorted = (items, order, key) => items.toSorted((a, b) => order.indexOf(a[key]) - order.indexOf(b[key]));

function place({ path, line }) {
  if (!line) return null;
  if (!editor.has(path)) return `${path}:${line}`;
  return element("button", { type: "button", className: "link", onclick: () => editor.reveal(path, line) }, `${path}:${line}`);
}

export function showFindings(findings, allow) {
  byId("findings").replaceChildren(
    ...sorted(findings, SEVERITIES, "severity").map((finding) => {
      const accept = finding.code === "training-changed" && allow(finding);
      const next = accept
        ? element("button", { type: "button", onclick: accept }, "Accept this difference")
        : finding.hint;
      return element("li", {}, tag(finding.severity), element("div", {},
        element("div", {}, finding.message, " ", place(finding), " ", element("code", { className: "dim" }, finding.code)),
        element("div", { className: "dim" }, next)));
    }),
  );
}

export function showReport(answer) {
  byId("report").hidden = !answer;
  if (!answer) return;
  const names = [answer.source, answer.target].filter(Boolean).map((side) => side.dialect);
  const [before, after] = answer.summaries;
  const compared = (name) => {
    const words = answer.after[name];
    return words === "same" ? element("span", { className: "dim" }, words) : element("b", {}, words);
  };
  byId("summary").replaceChildren(
    row("th", "", ...names),
    ...Object.keys({ ...before, ...after }).map((name) => row("td", name, before[name] ?? "?", ...(after ? [compared(name)] : []))),
  );
  const parts = (coverage) => Object.keys(answer.covered).filter((part) => answer.covered[part] === coverage);
  byId("covered").textContent = Object.entries(COVERAGE)
    .filter(([coverage]) => parts(coverage).length)
    .map(([coverage, words]) => `${words}: ${parts(coverage).join(", ")}.`)
    .join(" ");
  byId("curves").replaceChildren(chart(answer.chart));
  showLedger(answer.ledger);
}

// The server draws it, and escapes the text in it.
function chart(svg) {
  if (!svg) return element("p", { className: "dim" }, "The job does not show its schedule.");
  return new DOMParser().parseFromString(svg, "text/html").body.firstChild;
}

function showLedger(ledger) {
  byId("ledger-part").hidden = !ledger.length;
  const counts = FATES.map((fate) => [fate, ledger.filter((each) => each.fate === fate).length]);
  byId("fates").textContent = counts.filter(([, count]) => count).map(([fate, count]) => `${count} ${fate}`).join(", ");
  const code = (text) => element("code", {}, text);
  const value = (each) => (each.value === null ? "" : typeof each.value === "string" ? each.value : JSON.stringify(each.value));
  byId("ledger").replaceChildren(
    row("th", "Fate", "Setting", "Value", "From", "Becomes", "Note"),
    ...sorted(ledger, FATES, "fate").map((each) =>
      row("td", tag(each.fate), code(each.setting), code(value(each)), place(each) ?? each.origin, code(each.target), each.note),
    ),
  );
}

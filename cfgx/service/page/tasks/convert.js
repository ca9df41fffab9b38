// Convert: the written files, the job before and after, and the ledger.
import { button, code, dim, element, list, section, table, tag } from "../dom.js";
import { editors } from "../editor.js";
import { place, sortedBy } from "../findings.js";
import { inPageTerms } from "../hints.js";
import { withAccepted } from "../job.js";
import { count, hardware } from "../service.js";
import { assignments, columns, counted, coverage, learningRate, shown, sideBySide, smokeRun } from "./parts.js";

const FATES = ["changed", "unknown", "manual", "inert", "equivalent", "exact"];

export const convert = {
  title: "Convert",
  working: "Converting…",
  failed: "Not converted.",
  options: ({ to, engine, gpu }) => [to, engine, gpu],
  request: (work, [job], opened) => ["convert", {
    ...job,
    ...hardware(work, opened),
    host_memory: null,
    to: work.to,
    engine: work.engine || null,
    to_world_size: count(work.first.facts.toWorld),
    allow: work.first.accepted,
  }],
  view(result) {
    const { answer, request } = result;
    const inFolder = (path) => path.split("/").slice(2).join("/");
    return {
      status: status(answer),
      scope: [answer.target && coverage(answer.covered), accepted(result)],
      questions: answer.inputs.filter(({ key }) => key).map(({ key, name }) => ({ slot: "first", name: key, reason: `Without it, the output needs ${name}.` })),
      findings: answer.findings.map((finding) => ({ ...finding, action: acceptance(result, finding) })),
      files: Object.fromEntries(Object.entries(answer.contents).map(([path, text]) => [inFolder(path), text])),
      report: [answer.target && columns(starting(answer), smoke(request)), columns(summary(answer), learningRate(answer.chart)), ledger(result)],
    };
  },
};

function status({ files, ok, inputs, findings, ledger: rows }) {
  if (!files.length) return ["Not converted.", "error"];
  if (!ok) return ["The files were written, but there are errors.", "error"];
  const differences = rows.filter(({ fate }) => fate === "changed").length;
  const warnings = findings.filter(({ severity }) => severity === "warning").length;
  const sentences = [
    "Converted.",
    differences && `Training differs in ${counted(differences, "accepted setting")}.`,
    warnings && `See ${counted(warnings, "warning")} below.`,
    inputs.length && `The output has ${counted(inputs.length, "input")} to fill in.`,
  ];
  return [sentences.filter(Boolean).join(" "), differences || warnings ? "warning" : "good"];
}

const accept = (job, settings) => editors.first.commit(withAccepted(job, settings));

function acceptance({ answer, work: { first } }, finding) {
  const row = finding.code === "training-changed" && answer.ledger.find(({ fate, setting }) => fate === "changed" && finding.message.startsWith(`${setting}: `));
  return row ? button("Accept this difference", () => accept(first, [...first.accepted, row.setting]), "action") : null;
}

function accepted({ work: { first } }) {
  return first.accepted.map((setting) => dim("You accepted the difference in ", code(setting), ". ",
    button("Withdraw", () => accept(first, first.accepted.filter((other) => other !== setting)), "action link")));
}

function starting({ inputs, start }) {
  return section("Starting the output",
    inputs.length > 0 && [dim("Fill these in first:"), list(inputs.map(({ name, reason }) => [code(name), ": ", ...inPageTerms(reason, { onlySet: true })]))],
    start && [dim("Unpack the .zip, and run:"), element("pre", { className: "command" }, start)]);
}

function smoke({ path, to, engine, from, model, gpu, parameters, allow, ...request }) {
  const counts = { "world-size": request.world_size, "to-world-size": request.to_world_size, "dataset-size": request.dataset_size };
  const options = { to, engine, from, ...counts, model, gpu, parameters, set: assignments(request.set), allow };
  return smokeRun(["convert", path], options, `Run it in the job's folder, where ${path} is saved.`, "--verify");
}

function summary({ source, target, summaries: [before, after], after: compared }) {
  const rows = Object.keys({ ...before, ...after }).map((name) => [name, before[name] ?? "?", ...(after ? [compared[name]] : [])]);
  return sideBySide("The job, before and after", [source, target].filter(Boolean).map(({ dialect }) => dialect), rows);
}

function ledger(result) {
  const rows = result.answer.ledger;
  if (!rows.length) return null;
  const counts = FATES.map((fate) => [fate, rows.filter((row) => row.fate === fate).length]).filter(([, number]) => number);
  const cells = (row) => [
    tag(row.fate),
    code(row.setting),
    row.value !== null && code(shown(row.value)),
    place(result, row) ?? row.origin,
    row.target && code(row.target),
    inPageTerms(row.note, { onlySet: true }),
  ];
  return section(["Ledger ", element("small", { id: "fates" }, counts.map(([fate, number]) => `${number} ${fate}`).join(", "))],
    table("ledger", ["Fate", "Setting", "Value", "From", "Becomes", "Note"], sortedBy(rows, "fate", FATES).map(cells)));
}

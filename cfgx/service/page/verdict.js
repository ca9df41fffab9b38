// Shows a result: its verdict, the files that it covers, its questions, its findings and its report.
import { button, byId, code, dim, element, fill, redraw } from "./dom.js";
import { startFrom } from "./editor.js";
import { findingList } from "./findings.js";
import { fileNamed } from "./job.js";
import { showOutput } from "./output.js";
import { showQuestions } from "./questions.js";
import { currentResult, isRunning } from "./running.js";
import { TASKS } from "./tasks/index.js";

const NO_RESULT = { opened: [] };
const views = new WeakMap();

export function showResult(state) {
  const task = TASKS[state.task];
  const slots = task.slots ?? ["first"];
  const { result, isStale } = currentResult(state);
  if (result && !views.has(result)) views.set(result, viewOf(task, slots, result));
  const view = views.get(result) ?? {};

  const [text, kind] = state.problem ? [state.problem, "error"]
    : isRunning(state) ? [task.working, ""]
    : isStale ? [`The job has changed, so this result is stale. Press ${task.title} again.`, "warning"]
    : (view.status ?? ["", ""]);
  byId("status").className = kind;
  redraw(byId("status"), text, () => text);
  fill(byId("notice"), state.notice);

  showQuestions(slots, view.questions ?? [], (result ?? NO_RESULT).opened);
  showOutput(view.files, result?.request, isStale);
  redraw(byId("scope"), result, () => view.scope);
  redraw(byId("findings"), result, () => result && findingList(result, view.findings));
  redraw(byId("bars"), result, () => view.bars);
  redraw(byId("report"), result, () => view.report);
  for (const part of document.querySelectorAll(".result")) {
    part.classList.toggle("stale", isStale);
    for (const action of part.querySelectorAll(".action")) action.disabled = isStale;
  }
}

function viewOf(task, slots, result) {
  const view = result.answer.refused ? refusal(task, slots, result) : task.view(result);
  const covered = slots.map((slot, at) => filesCovered(result, slot, result.opened[at], slots.length > 1 ? `${"AB"[at]}: ` : ""));
  const isPartial = covered.some(({ ignores }) => ignores) && !result.answer.refused && view.status[1] !== "error";
  const status = isPartial ? [`${view.status[0]} Some of your files were not used.`, "warning"] : view.status;
  return { findings: result.answer.findings, ...view, status, scope: [view.scope, ...covered.map(({ line }) => line)].flat() };
}

function refusal(task, slots, { answer, opened, failed = 0 }) {
  const slot = slots[failed];
  if (answer.entries) {
    const choices = answer.entries.flatMap((name) => [" ", button(name, () => startFrom(slot, name), "action")]);
    return choices.length
      ? { status: ["These files hold several jobs.", "warning"], scope: element("p", {}, "Start from:", choices) }
      : { status: ["No job was found in these files.", "error"], scope: dim("Add the launch script, or choose a file in Start from.") };
  }
  const isQuestion = (finding) => answer.needs?.length && /^missing-(facts?|input)$/.test(finding.code);
  const reasons = answer.findings.filter((finding) => finding.code === "missing-input").map(({ message }) => message);
  // What is wrong in the job, such as a misspelled key, is often why a fact is missing.
  const causes = opened[failed].refused ? [] : opened[failed].findings.filter(({ severity }) => severity !== "info");
  return {
    status: answer.needs?.length ? ["A fact is missing.", "warning"] : [task.failed, "error"],
    questions: (answer.needs ?? []).map((name, at) => ({ slot, name, reason: reasons[at], needed: true })),
    findings: [...answer.findings.filter((finding) => !isQuestion(finding)), ...causes].map((finding) => ({ ...finding, slot })),
  };
}

// A folder holds much that is no part of the job. A file that the user added singly was meant to count.
function filesCovered({ work }, slot, { path, dialect, model, placed, unread }, lead) {
  if (!path) return {};
  const ignores = unread.some((name) => fileNamed(work[slot], name).origin === "user");
  const listed = (names) => names.flatMap((name, at) => [at ? ", " : "", code(name)]);
  const others = work[slot].files.map(({ name, text }) => text.trim() && name).filter((name) => name && ![path, model, ...unread].includes(name));
  const line = dim(lead, "Read ", code(path), ` as a ${dialect} job`, others.length > 0 && [", with ", ...listed(others)], ". ",
    Object.entries(placed).flatMap(([name, at]) => [code(name), " stands for ", code(at), ". "]),
    model && ["The model's shape is from ", code(model), ". "],
    unread.length > 0 && element("span", { className: ignores ? "warning" : "" }, "Not used: ", listed(unread), ".",
      ignores && " Rename a file to the name that the job gives it, or choose it in Start from."));
  return { ignores, line };
}

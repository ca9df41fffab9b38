// Runs the current task, and ties its result to the input that gave it.
import { byId } from "./dom.js";
import { isEmpty } from "./job.js";
import * as service from "./service.js";
import { change, state, update } from "./store.js";
import { TASKS } from "./tasks/index.js";

const slotsOf = (name) => TASKS[name].slots ?? ["first"];
const jobIds = (name, work) => slotsOf(name).map((slot) => work[slot].id).join();
const inputOf = (name, work) => JSON.stringify([slotsOf(name).map((slot) => work[slot]), TASKS[name].options(work)]);

// The result of another job is not shown at all. That of an earlier state of this job is stale.
export function currentResult({ task, work, results }) {
  const result = results[task];
  if (!result || jobIds(task, result.work) !== jobIds(task, work)) return { result: null, isStale: false };
  return { result, isStale: result.input !== inputOf(task, work) };
}

export const isRunning = ({ task, work, pending }) => pending?.task === task && pending.input === inputOf(task, work);

// For a change that needs no click on the button. It never moves the focus, and asks for nothing.
export function refresh() {
  if (!TASKS[state.task] || unready()) return;
  const { result, isStale } = currentResult(state);
  if (!result || isStale) return run();
}

export async function submit() {
  const problem = unready();
  update({ problem, notice: "" });
  if (problem) return invalidField()?.focus();
  const focused = document.activeElement;
  await run();
  const isWaiting = [focused, document.body].includes(document.activeElement) && focused.tagName !== "SELECT";
  if (isWaiting) document.querySelector("#questions .needed [data-blank]")?.focus();
}

const invalidField = () => [...byId("job").elements].find((field) => !field.validity.valid && field.offsetParent);

function unready() {
  const { task, work } = state;
  if (slotsOf(task).some((slot) => isEmpty(work[slot]))) return TASKS[task].empty ?? "Paste a job first, or pick an example.";
  const field = invalidField();
  if (field) return `${field.labels[0].firstChild.textContent.trim()} cannot be “${field.value}”. ${field.title}`;
  return TASKS[task].unready?.(work) ?? "";
}

async function run() {
  const { task, work } = state;
  const pending = { task, input: inputOf(task, work) };
  update({ pending, problem: "" });
  let result;
  try {
    result = await compute(task, work);
  } catch {
    if (state.pending === pending) update({ pending: null, problem: service.UNREACHABLE });
    return;
  }
  if (state.pending !== pending) return;
  if (inputOf(task, state.work) === pending.input) result.work = withoutOldAnswers(task, result.opened);
  update({ pending: null, results: { ...state.results, [task]: { ...result, input: inputOf(task, result.work) } } });
}

async function compute(task, work) {
  const slots = slotsOf(task);
  const opened = await Promise.all(slots.map((slot) => service.open(work[slot])));
  const failed = opened.findIndex((each) => each.refused || !(each.path || TASKS[task].takesAnyFiles));
  if (failed >= 0) return { work, opened, failed, answer: { ...opened[failed], refused: true } };
  const jobs = slots.map((slot, at) => service.resolved(work[slot], opened[at]));
  const [route, request] = TASKS[task].request(work, jobs, opened[0]);
  return { work, opened, request, answer: await service.ask(route, request) };
}

// An answer is dropped once the text of the job gives that fact.
function withoutOldAnswers(task, opened) {
  slotsOf(task).forEach((slot, at) => {
    const [job, { path, answers }] = [state.work[slot], opened[at]];
    const dropped = path ? Object.keys(job.answers).filter((name) => !(name in answers)) : [];
    if (!dropped.length) return;
    change({ [slot]: { ...job, answers: Object.fromEntries(Object.entries(job.answers).filter(([name]) => name in answers)) } });
    update({ notice: `The job no longer needs your answer for ${dropped.join(", ").replaceAll("--", "")}, so it was removed.` });
  });
  return state.work;
}

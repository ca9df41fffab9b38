// The one owner of the page's state. Views read it, and change it only through these functions.
import { hasFacts, isEmpty, newJob } from "./job.js";

const STORAGE = "cfgx-v1-"; // another version would have another shape
const MOST_UNDOS = 20;

// `work` is what the user has entered. It is kept for the life of the browser's tab, and can be undone.
export let state = {
  work: stored("work") ?? { first: newJob(), second: newJob(), to: "", engine: "", gpu: "", hostMemory: "" },
  past: stored("past") ?? [],
  future: stored("future") ?? [],
  task: "convert",
  results: {}, // by task, each with the input that gave it
  pending: null, // the request that is under way
  notice: "",
  problem: "",
};
const listeners = [];
let isSaved = true;

export const subscribe = (listener) => listeners.push(listener);

export function update(changes) {
  state = { ...state, ...changes };
  if (changes.work) save(changes);
  for (const listener of listeners) listener(state);
}

// With `undo`, which says what happened, the work as it was can be brought back.
export function change(changes, undo) {
  const history = undo ? { past: [...state.past, state.work].slice(-MOST_UNDOS), notice: undo } : {};
  update({ work: { ...state.work, ...changes }, problem: "", ...history });
}

export function changeJob(slot, job, undo, others = {}) {
  const old = state.work[slot];
  const isAnother = job.id !== old.id;
  const cleared = isAnother && hasFacts(old) ? " The facts, answers and accepted differences of the previous job were cleared." : "";
  const hadWork = !isEmpty(old) || hasFacts(old);
  change({ [slot]: job, ...others }, undo && hadWork && `${undo}${cleared} Undo takes this back.`);
}

export const undo = () => travel("past", "future");
export const redo = () => travel("future", "past");

function travel(from, to) {
  const [work, rest] = [state[from].at(-1), state[from].slice(0, -1)];
  update({ work, [from]: rest, [to]: [...state[to], state.work].slice(-MOST_UNDOS), notice: "", problem: "" });
}

function stored(name) {
  try {
    return JSON.parse(sessionStorage.getItem(STORAGE + name));
  } catch {
    return null; // the browser allows no storage
  }
}

function store(name, value) {
  try {
    sessionStorage.setItem(STORAGE + name, JSON.stringify(value));
    return true;
  } catch {
    return false; // or it is full
  }
}

// Where the storage is too small for the history, it keeps the work alone.
function save(changes) {
  const history = ["past", "future"];
  const fits = history.every((name) => !changes[name] || store(name, changes[name])) && store("work", changes.work);
  isSaved = fits || (history.every((name) => store(name, [])) && store("work", changes.work));
}

addEventListener("beforeunload", (event) => {
  if (!isSaved) event.preventDefault();
});

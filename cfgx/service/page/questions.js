// Asks for the facts that a job leaves open. A question offers only the values that its fact can have.
import { byId, element, option, redraw, setValue } from "./dom.js";
import { inPageTerms } from "./hints.js";
import { filled, withAnswers } from "./job.js";
import { catalog } from "./service.js";
import { changeJob, state } from "./store.js";

const DATASET_SIZE = "--dataset-size";
const COUNT = { type: "integer", minimum: 1 };
const OPTIONS = {
  "--world-size": { ...COUNT, title: "World size (all ranks)" },
  [DATASET_SIZE]: { ...COUNT, title: "Dataset size", description: "The training samples in one epoch, which give the number of steps." },
  "--parameters": { title: "Model size", description: "The number of parameters, such as 7B. Or add the model's config.json." },
};
const FILE_FACTS = ["deepspeed_config", "accelerate_config", "config"];
const LARGEST_LIST = 8;
const factOf = (name) => OPTIONS[name] ?? catalog.facts[name] ?? {};
let shownFor; // the result that the questions on the page came from

// `asked` lists {slot, name, reason, needed}. An answer stays on the page, so that it can be corrected.
export function showQuestions(slots, asked, opened) {
  const questions = slots.flatMap((slot, at) => {
    const own = asked.filter((question) => question.slot === slot);
    const more = [...(opened[at]?.counts_epochs ? [DATASET_SIZE] : []), ...Object.keys(state.work[slot].answers)];
    const byName = new Map([...more.map((name) => ({ slot, name })), ...own].map((question) => [question.name, question]));
    return [...new Set([...own.map(({ name }) => name), ...more])].map((name) => byName.get(name));
  });
  const holder = byId("questions");
  const files = slots.map((slot) => filled(state.work[slot]).map(({ name }) => name));
  // While an answer is typed or deleted, its field must stay.
  const isTyping = holder.contains(document.activeElement) && opened === shownFor;
  shownFor = opened;
  if (!isTyping) redrawKeepingFocus(holder, JSON.stringify([questions, files]), () => groups(questions, slots.length > 1));
  for (const input of holder.querySelectorAll("[name]")) {
    setValue(input, state.work[input.dataset.slot].answers[input.name] ?? "");
    input.toggleAttribute("data-blank", !input.value);
    input.setCustomValidity(!input.value || isAllowed(factOf(input.name), input.value.trim()) ? "" : input.title);
  }
}

function redrawKeepingFocus(holder, what, build) {
  const focused = holder.contains(document.activeElement) && document.activeElement.id;
  redraw(holder, what, build);
  if (focused) byId(focused)?.focus({ preventScroll: true });
}

function groups(questions, namesJob) {
  const fields = (list) => [
    element("div", { className: "fields" }, list.map((question) => field(question, namesJob))),
    element("button", {}, "Continue with these"),
  ];
  const isAnswered = ({ slot, name }) => name in state.work[slot].answers;
  const needed = questions.some((question) => question.needed);
  const shown = questions.filter((question) => question.needed || isAnswered(question) || question.name === DATASET_SIZE);
  const optional = questions.filter((question) => !shown.includes(question));
  const title = needed ? "cfgx cannot determine these from the job" : "Facts that the job does not state";
  return [
    shown.length > 0 && element("fieldset", { className: needed ? "needed" : "" }, element("legend", {}, title), fields(shown)),
    optional.length > 0 && element("details", { open: optional.length <= 4 },
      element("summary", {}, `Optional: give ${optional.length === 1 ? "a fact" : `${optional.length} facts`} that the output would otherwise ask for`),
      fields(optional)),
  ];
}

function field({ slot, name, reason }, namesJob) {
  const fact = factOf(name);
  const choices = FILE_FACTS.includes(name) ? filled(state.work[slot]).map((file) => file.name) : choicesOf(fact);
  const allowed = choices ? `Allowed: ${choices.join(", ")}.` : allowedNumbers(fact);
  const input = choices
    ? element("select", {}, option("", "choose"), choices.map((choice) => option(choice)))
    : element("input", { spellcheck: false, inputMode: fact.type === "integer" ? "numeric" : "text" });
  Object.assign(input, { name, id: `answer-${slot}-${name}`, title: allowed });
  input.dataset.slot = slot;
  input.oninput = () => {
    const value = input.value.trim();
    const { [name]: _, ...others } = state.work[slot].answers;
    changeJob(slot, withAnswers(state.work[slot], value ? { ...others, [name]: input.value } : others));
  };
  const job = namesJob ? (slot === "first" ? "A: " : "B: ") : "";
  const advice = FILE_FACTS.includes(name) ? "Drop that file on the page, or choose the file that stands for it." : allowed;
  return element("label", {}, element("b", {}, job, fact.title ?? name), input,
    [fact.description, reason, advice].map((text) => text && element("small", {}, inPageTerms(text, { slot, onlySet: true }))));
}

function choicesOf({ type, minimum, maximum, enum: names }) {
  if (type === "boolean") return ["true", "false"];
  if (type === "integer" && maximum - minimum < LARGEST_LIST) return Array.from({ length: maximum - minimum + 1 }, (_, at) => String(minimum + at));
  return names?.map(String);
}

function allowedNumbers({ type, minimum, maximum, exclusiveMinimum }) {
  const kind = { integer: "a whole number", number: "a number", array: "a JSON list" }[type];
  if (!kind) return "";
  if (maximum <= Number.MAX_SAFE_INTEGER) return `Allowed: ${kind} from ${minimum} to ${maximum}.`;
  if (exclusiveMinimum !== undefined) return `Allowed: ${kind} above ${exclusiveMinimum}.`;
  return minimum === undefined ? `Allowed: ${kind}.` : `Allowed: ${kind}, ${minimum} or more.`;
}

function isAllowed({ type, minimum = -Infinity, maximum = Infinity, exclusiveMinimum = -Infinity }, text) {
  if (type !== "integer" && type !== "number") return true; // the service judges it
  const isWellFormed = type === "integer" ? /^-?\d+$/.test(text) : Number.isFinite(Number(text));
  return isWellFormed && text >= minimum && text <= maximum && text > exclusiveMinimum;
}

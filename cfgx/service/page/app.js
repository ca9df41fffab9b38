// Connects the page's own controls to the state, and draws the state whenever it changes.
import { button, byId, option, redraw, setValue } from "./dom.js";
import { createEditor, editors, take } from "./editor.js";
import { dropped } from "./intake.js";
import { fromExample, withAccepted, withFacts } from "./job.js";
import { showKeys } from "./keys.js";
import { refresh, submit } from "./running.js";
import { catalog } from "./service.js";
import { change, changeJob, redo, state, subscribe, undo, update } from "./store.js";
import { TASKS } from "./tasks/index.js";
import { showResult } from "./verdict.js";

// By the id of the field.
const HARDWARE = { gpu: "gpu", "host-memory": "hostMemory" };
const FACTS = { "to-world": "toWorld", parameters: "parameters" };
const enginesOf = (target) => catalog.engines[target] ?? [];
const direction = (to, engine = enginesOf(to)[0] ?? "") => ({ to, engine });

function draw({ task, work, past, future }) {
  for (const link of byId("tasks").children) link.ariaCurrent = link.hash === `#${task}` ? "page" : null;
  for (const part of document.querySelectorAll("[data-tasks]")) part.hidden = !part.dataset.tasks.split(" ").includes(task);
  if (task === "keys") return showKeys();
  byId("run").textContent = TASKS[task].title;
  byId("undo").disabled = !past.length;
  byId("redo").disabled = !future.length;
  setValue(byId("to"), work.to);
  redraw(byId("engine"), work.to, () => enginesOf(work.to).map((name) => option(name)));
  setValue(byId("engine"), work.engine);
  byId("engine-label").hidden = task !== "convert" || !work.engine;
  for (const [id, name] of Object.entries(HARDWARE)) setValue(byId(id), work[name]);
  for (const [id, name] of Object.entries(FACTS)) setValue(byId(id), work.first.facts[name]);
  showResult(state);
}

function followAddress() {
  const name = location.hash.slice(1);
  update({ task: name === "keys" || Object.hasOwn(TASKS, name) ? name : "convert", problem: "", notice: "" });
  refresh();
}

// A difference was accepted for one target only.
function changeDirection(chosen) {
  change({ ...chosen, first: withAccepted(state.work.first, []) });
  refresh();
}

function loadExample(example) {
  changeJob("first", fromExample(example), "The example replaced the job.", direction(example.to));
  editors.first.show(state.work.first.files[0].name);
  refresh();
}

createEditor("first", "A", refresh);
createEditor("second", "B", refresh);
byId("to").append(...catalog.targets.map((name) => option(name)));
byId("gpus").append(...catalog.gpus.map((name) => option(name)));
byId("examples").append(...catalog.examples.map((example) => button(example.title, () => loadExample(example))));

byId("to").onchange = ({ target }) => changeDirection(direction(target.value));
byId("engine").onchange = ({ target }) => changeDirection(direction(state.work.to, target.value));
for (const [id, name] of Object.entries(HARDWARE)) byId(id).oninput = ({ target }) => change({ [name]: target.value });
for (const [id, name] of Object.entries(FACTS)) {
  byId(id).oninput = ({ target }) => changeJob("first", withFacts(state.work.first, { [name]: target.value }));
}
byId("gpu").addEventListener("input", ({ target }) => catalog.gpus.includes(target.value) && refresh());
for (const [id, travel] of Object.entries({ undo, redo })) {
  byId(id).onclick = () => {
    travel();
    refresh();
  };
}
byId("job").onsubmit = (event) => {
  event.preventDefault();
  submit();
};
document.onkeydown = (event) => {
  if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey) || state.task === "keys") return;
  event.preventDefault();
  submit();
};
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  take(editors[byId("second").contains(event.target) ? "second" : "first"], dropped(event.dataTransfer));
};
addEventListener("hashchange", followAddress);

if (!catalog.targets.includes(state.work.to)) change(direction(catalog.targets[0]));
subscribe(draw);
followAddress();

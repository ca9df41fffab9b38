// The service words its hints for the command line. Here each option becomes the page's control for it.
import { button, byId, code, element } from "./dom.js";

const CONTROLS = {
  "--set": ["Set", "set"],
  "--world-size": ["Ranks", "world"],
  "--to-world-size": ["New ranks", "to-world"],
  "--gpu": ["GPU", "gpu"],
  "--host-memory": ["Host memory", "host-memory"],
  "--parameters": ["Parameters", "parameters"],
  "--engine": ["Engine", "engine"],
  "--from": ["From", "from"],
  "--dataset-size": ["Dataset size", "answer-first---dataset-size"],
};
const TASKS = { check: "Check", diff: "Compare", memory: "Memory", rescale: "Rescale" };
// A command in backticks, or an option with the value that follows it.
const VALUE = String.raw`[^\s=]+=[^\s,;)]*[^\s,;).]|[\w-]+@[\w.]*\w|\w+\.[\w.]*\w|\d\w*|N\b`;
const TOKEN = new RegExp(String.raw`\`([^\`]+)\`|(?<![\w-])(--model|${Object.keys(CONTROLS).join("|")})(?![\w-])(?: (${VALUE}))?`, "g");

const control = (label, id) => button(label, () => byId(id)?.focus(), "link");

// With `onlySet`, the other options are taken to be the job's own flags, which may have the same names.
export function inPageTerms(text, { slot = "first", onlySet = false } = {}) {
  if (!text) return [];
  const suffix = (id) => (slot === "second" && byId(`${id}-b`) ? `${id}-b` : id.replace("first", slot));
  const isOwnModel = !onlySet && /config\.json|--set|--parameters/.test(text);
  const parts = [];
  let end = 0;
  for (const match of text.matchAll(TOKEN)) {
    const [whole, command, name, value] = match;
    parts.push(text.slice(end, match.index));
    end = match.index + whole.length;
    if (command) parts.push(...inBackticks(command, slot));
    else if (name === "--model") parts.push(...(isOwnModel ? modelConfig(parts.at(-1), suffix("open")) : [whole]));
    else if (onlySet && name !== "--set") parts.push(whole);
    else parts.push(...field(CONTROLS[name][0], suffix(CONTROLS[name][1]), value));
  }
  return [...parts, text.slice(end)];
}

const modelConfig = (before, id) => [before.endsWith("with ") ? "" : "the model's config.json with ", control("Add files", id)];

function field(label, id, value) {
  if (value?.includes("@") && label === "From") return [control("From", id), " and ", control("Release", id.replace("from", "release"))];
  return value ? [value === "N" ? "a number" : code(value), " in ", control(label, id)] : [control(label, id)];
}

function inBackticks(command, slot) {
  const [, name, rest] = command.match(/^cfgx (\w+) ?(.*)/) ?? [];
  if (name === "show" && rest.startsWith("--set")) return inPageTerms(rest, { slot });
  if (!TASKS[name] || /--(fix|checkpoint)/.test(rest)) return [code(command)];
  return [element("a", { href: `#${TASKS[name].toLowerCase()}` }, TASKS[name]), ...(rest ? [" with ", ...inPageTerms(rest, { slot })] : [])];
}

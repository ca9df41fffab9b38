// Talks to the service, and puts a job into the terms of its routes.
import { filled } from "./job.js";

export const UNREACHABLE = "The service does not answer. Start cfgx serve again, then try again. Your work is kept.";
const PAIR = /([^\s=]+)=(?:"([^"]*)"|'([^']*)'|(\S*))/g;

export const catalog = await (await fetch("api/catalog")).json();

export const send = (route, body) =>
  fetch(`api/${route}`, body && { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) });

// A refusal is an answer too: it has `findings` and `needs`.
export async function ask(route, body) {
  const response = await send(route, body);
  return { ...(await response.json()), refused: !response.ok };
}

export const arePairs = (text) => !text.replace(PAIR, "").trim();
const pairs = (text) => Object.fromEntries([...text.matchAll(PAIR)].map(([, name, ...values]) => [name, values.join("")]));
export const count = (text) => Number(text) || null;

function stated(job, placed = {}) {
  const { from, release, world, set } = job.facts;
  const files = filled(job);
  return {
    files: Object.fromEntries(files.map(({ name, text }) => [placed[name] ?? name, text])),
    path: files.some(({ name }) => name === job.entry) ? job.entry : null,
    from: from ? [from, release.trim()].filter(Boolean).join("@") : null,
    world_size: count(world),
    set: pairs(set),
  };
}

export const open = (job) => ask("open", { ...stated(job), answers: job.answers });

// The job as the other routes take it: its files where it looks for them, and only the answers that hold.
export function resolved(job, opened) {
  const request = stated(job, opened.placed);
  const { "--world-size": world, "--dataset-size": samples, "--parameters": _, ...values } = opened.answers ?? {};
  return {
    ...request,
    path: opened.path,
    model: opened.model,
    world_size: request.world_size ?? count(world),
    dataset_size: count(samples),
    set: { ...values, ...request.set },
  };
}

export const hardware = ({ first, gpu, hostMemory }, opened) => ({
  gpu: gpu.trim() || null,
  host_memory: hostMemory.trim() || null,
  parameters: first.facts.parameters.trim() || opened.answers?.["--parameters"] || null,
});

// The name on the page of a file that the service knows as `path`.
export const nameOf = (opened, path) => Object.keys(opened?.placed ?? {}).find((name) => opened.placed[name] === path) ?? path;

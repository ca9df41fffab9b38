// A job is one value: its files, its entry file, the facts given for it, and the differences accepted in it.
// Every function here returns a new job, and decides which of those still hold after the change.

// It has no suffix, so the syntax is told from the text.
const PASTED = "pasted";
const LAUNCH_SCRIPT = /\.(sh|bash|slurm|sbatch|pbs)$/i;
const NO_FACTS = { from: "", release: "", world: "", set: "", toWorld: "", parameters: "" };

// A file's `origin` is "example", "folder" or "user". The `id` changes when the job becomes another job.
export function newJob(files = [], facts = {}) {
  return {
    id: Math.random(),
    files: files.length ? files : [{ name: PASTED, text: "", origin: "user" }],
    entry: "",
    facts: { ...NO_FACTS, ...facts },
    answers: {},
    accepted: [],
  };
}

export function fromExample({ files, world_size }) {
  const marked = Object.entries(files).map(([name, text]) => ({ name, text, origin: "example" }));
  return newJob(marked, { world: String(world_size ?? "") });
}

export const filled = (job) => job.files.filter(({ text }) => text.trim());
export const isEmpty = (job) => !filled(job).length;
export const fileNamed = (job, name) => job.files.find((file) => file.name === name);
export const hasFacts = (job) =>
  Boolean(Object.values(job.facts).some(Boolean) || Object.keys(job.answers).length || job.accepted.length);
const isExample = (job) => job.files.some(({ origin }) => origin === "example");
const own = (job) => job.files.filter(({ origin }) => origin !== "example");
const isModelConfig = ({ name, text }) => name.endsWith(".json") && /"model_type"\s*:/.test(text);

// A difference was accepted for the job as it was, so any change withdraws it.
const changed = (job, changes) => ({ ...job, ...changes, accepted: [] });

export const withFacts = (job, facts) => changed(job, { facts: { ...job.facts, ...facts } });
export const withAnswers = (job, answers) => changed(job, { answers });
export const withAccepted = (job, accepted) => ({ ...job, accepted });
export const withEntry = (job, entry) => ({ ...newJob(job.files), entry });

export function withTexts(job, texts) {
  return changed(job, { files: job.files.map((file) => ({ ...file, text: texts[file.name] ?? file.text })) });
}

// Most of the text was replaced at once, so this is another job. An example's other files are not part of it.
export function withReplacedText(job, name, text) {
  const others = isExample(job) ? [] : job.files.filter((file) => file.name !== name);
  if (!others.length) return newJob([{ name: PASTED, text, origin: "user" }]);
  return newJob(withTypedText(job, name, text, true).files);
}

// A file keeps its name, by which the others refer to it, unless the name would hide that it is JSON, or claim it.
export function withTypedText(job, name, text, isWhole) {
  const edited = withTexts(job, { [name]: text });
  const isJson = /^\s*(\/\/.*\s*)*\{/.test(text);
  const misleads = /\.h?json$/i.test(name) ? !isJson && text.trim().includes("\n") : isJson && /\.(?!ya?ml$)\w+$/.test(name);
  return isWhole && misleads ? renamed(edited, name, freeName(job)) : edited;
}

// A model config completes any job. Other files join the user's own, unless they bring another launch script.
export function withFiles(job, added) {
  const onlyModel = added.every(isModelConfig);
  const isFolderJob = added.some(({ name, origin }) => origin === "folder" && LAUNCH_SCRIPT.test(name));
  const staying = isFolderJob ? [] : onlyModel ? job.files : own(job);
  const kept = staying.filter((file) => file.text.trim() && !added.some(({ name }) => name === file.name));
  const files = kept.length ? [...kept, ...added] : withoutCommonFolder(added);
  const losesFile = kept.length < filled(job).length;
  const isAnother = !isEmpty(job) && !onlyModel && (losesFile || added.some(({ name }) => LAUNCH_SCRIPT.test(name)));
  return isAnother ? newJob(files) : changed(job, { files, entry: kept.length ? job.entry : "" });
}

function withoutCommonFolder(files) {
  const folder = files[0].name.match(/^[^/]*\//)?.[0];
  const isCommon = folder && files.every(({ name }) => name.startsWith(folder));
  return isCommon ? files.map((file) => ({ ...file, name: file.name.slice(folder.length) })) : files;
}

export const withNewFile = (job) => ({ ...job, files: [...job.files, { name: freeName(job), text: "", origin: "user" }] });

export function withoutFile(job, name) {
  const files = job.files.filter((file) => file.name !== name);
  const isAnother = name === job.entry || LAUNCH_SCRIPT.test(name) || !files.length;
  return isAnother ? newJob(files) : changed(job, { files });
}

export function renamed(job, name, to) {
  const files = job.files.map((file) => (file.name === name ? { ...file, name: to } : file));
  return changed(job, { files, entry: job.entry === name ? to : job.entry });
}

function freeName(job) {
  let name = PASTED;
  for (let number = 2; fileNamed(job, name); number++) name = `${PASTED}-${number}`;
  return name;
}

// Reads the files and folders that the user drops or picks.

// The limits of the service.
const MOST_FILES = 50;
const FILE_BYTES = 1_000_000;
const MOST_SEARCHED = 5000;
const JOB_FILE = /\.(sh|bash|slurm|sbatch|pbs|py|h?json|ya?ml|toml)$|(^|\/)(requirements[^/]*\.txt|hostfile[^/]*)$/i;
const OTHER_FOLDER = /(^|\/)(\.[^/]*|__pycache__|node_modules|site-packages|venv|wandb|cfgx-out)\//;

export const picked = (files) => read([...files].map((file) => [file.webkitRelativePath || file.name, file]));

export async function dropped(transfer) {
  // The items can be read only while the event lasts.
  const items = [...transfer.items].filter(({ kind }) => kind === "file").map((item) => [item.webkitGetAsEntry(), item.getAsFile()]);
  const found = [];
  for (const [entry, file] of items) {
    if (entry?.isDirectory) await walk(entry, `${entry.name}/`, found);
    else found.push([file.name, file]);
  }
  return read(found);
}

async function walk(folder, path, found) {
  const reader = folder.createReader();
  const next = () => new Promise((resolve, reject) => reader.readEntries(resolve, reject));
  for (let entries = await next(); entries.length && found.length < MOST_SEARCHED; entries = await next()) {
    for (const entry of entries) {
      const name = path + entry.name;
      if (entry.isDirectory && !OTHER_FOLDER.test(`${entry.name}/`)) await walk(entry, `${name}/`, found);
      if (entry.isFile && JOB_FILE.test(name)) found.push([name, await new Promise((resolve, reject) => entry.file(resolve, reject))]);
    }
  }
}

// Returns the files, and a sentence about each that was left out.
async function read(named) {
  const isInFolder = (name) => name.includes("/");
  const wanted = named.filter(([name]) => !isInFolder(name) || (JOB_FILE.test(name) && !OTHER_FOLDER.test(name.replace(/^[^/]*/, ""))));
  if (!wanted.length) return { files: [], problems: ["The folder has no scripts or configs."] };
  if (wanted.length > MOST_FILES) {
    return { files: [], problems: [`The page takes at most ${MOST_FILES} scripts and configs. Add only the files of one job.`] };
  }
  const [files, problems] = [[], []];
  for (const [name, file] of wanted.toSorted(([a], [b]) => a.localeCompare(b))) {
    const text = file.size > FILE_BYTES ? null : await decode(file);
    if (text === null) problems.push(`${name} was left out, because it is larger than 1 MB.`);
    else if (text.includes("\0")) problems.push(`${name} was left out, because it is not text.`);
    else files.push({ name, text, origin: isInFolder(name) ? "folder" : "user" });
  }
  return { files, problems };
}

// UTF-8, unless a byte-order mark names another codec. An unknown byte shows as U+FFFD.
async function decode(file) {
  const bytes = new Uint8Array(await file.arrayBuffer());
  const marked = { "255,254": "utf-16le", "254,255": "utf-16be" }[bytes.slice(0, 2).join()];
  return new TextDecoder(marked ?? "utf-8").decode(bytes).replace(/\r\n?/g, "\n");
}

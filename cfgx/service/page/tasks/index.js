// A task says what it sends and how its answer is shown:
//   options(work)                 what its result depends on, beside the jobs
//   request(work, jobs, opened)   the route and the body
//   view(result)                  a status, and any of: scope, questions, findings, files, bars, report
import { check } from "./check.js";
import { compare } from "./compare.js";
import { convert } from "./convert.js";
import { memory } from "./memory.js";
import { rescale } from "./rescale.js";

export const TASKS = { convert, check, compare, memory, rescale };

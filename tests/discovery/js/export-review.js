// For the Python tests: apply review steps to the page data on stdin, and print the export and each row's state.

import { readFileSync } from "node:fs";

import { buildLabelsCsv } from "../../../gbd_bench/reports/templates/review/state/export.js";
import { Journal } from "../../../gbd_bench/reports/templates/review/state/journal.js";
import { createMemoryStorage } from "./fixtures.js";
import { applyStep, generateStep } from "./steps.js";

// A step is a decision, or an array of random integers for `generateStep`.
const { data, steps, names } = JSON.parse(readFileSync(0));
const storage = createMemoryStorage();
const journal = new Journal(data, () => storage);
for (const step of steps) applyStep(journal, Array.isArray(step) ? generateStep(journal, step, names) : step);

const { review } = journal;
const rows = [...data.images.path, ...data.absent.map((file) => file.path)].map((path, row) => [
  path,
  [review.getLabel(row), data.statuses[review.getStatus(row)], review.getLabelBeforeRejection(row)],
]);
console.log(JSON.stringify({ table: buildLabelsCsv(review), rows: Object.fromEntries(rows) }));

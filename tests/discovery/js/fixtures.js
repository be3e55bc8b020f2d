// Page data in the format of discovery/review/page.py, and helpers that review it and parse the export.

import { buildLabelsCsv } from "../../../gbd_bench/reports/templates/review/state/export.js";
import { Journal } from "../../../gbd_bench/reports/templates/review/state/journal.js";

export const [RED, GREEN, NOVEL_1, NOVEL_2] = [0, 1, 2, 3];
export const IMAGE_COUNT = 24;

/**
 * Create four cohorts of six images, each with two subgroups of three. In red, rows 0 and 3 are labelled and row 1 is
 * grouped. In green, row 6 is labelled. Rows 17 and 23 are rejected, and 23 was labelled green before its rejection.
 * Row 24 is an unreadable file that is labelled red.
 */
export function createPageData() {
  const rows = [...Array(IMAGE_COUNT).keys()];
  const statusByRow = { 0: 2, 1: 1, 3: 2, 6: 2, 17: 3, 23: 3 };
  return {
    id: "test",
    round: "round-1",
    statuses: ["unreviewed", "grouped", "labelled", "rejected"],
    cohorts: ["red", "green", "novel-1", "novel-2"],
    classes: [RED, GREEN],
    images: {
      path: rows.map((row) => `slide ${row % 2}/${row}.png`),
      cohort: rows.map((row) => Math.floor(row / 6)),
      status: rows.map((row) => statusByRow[row] ?? 0),
      part: rows.map((row) => Math.floor(row / 3)),
      typical: rows,
      typicalOfPart: rows,
    },
    absent: [{ path: "torn.png", cohort: RED, status: 2 }],
    labelsBeforeRejection: [[23, GREEN]],
    sources: [{ column: "patient", codes: rows.map((row) => (row % 3) - 1), values: ["hidden-a", "hidden-b"] }],
    exportOrder: [...rows, 24],
    roundColumn: "gbd_round",
    formerLabelColumn: "label_before_rejection",
    needsGuard: "^[=0-9]",
  };
}

export function createMemoryStorage() {
  const items = new Map();
  return { getItem: (key) => items.get(key) ?? null, setItem: (key, value) => items.set(key, value) };
}

export const loadJournal = (storage) => new Journal(createPageData(), () => storage);

export function createJournal(...decisions) {
  const journal = loadJournal(createMemoryStorage());
  for (const decision of decisions) journal.addDecision(decision);
  return journal;
}

/** Return the label and status of each exported row. No name in these tests needs CSV quoting. */
export function parseExport({ review }) {
  const lines = buildLabelsCsv(review).trimEnd().split("\n").slice(1);
  return lines.map((line) => line.split(",")).map(([, label, status]) => ({ label, status }));
}

const describeRows = (journal) => parseExport(journal).map(({ label, status }) => `${label} ${status}`.trim());

/** Map each exported row that differs from the initial export to "label status". */
export function getChangedRows(journal) {
  const initialRows = describeRows(createJournal());
  return Object.fromEntries([...describeRows(journal).entries()].filter(([row, text]) => text !== initialRows[row]));
}

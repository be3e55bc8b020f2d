import assert from "node:assert/strict";
import { test } from "node:test";

import { buildLabelsCsv } from "../../../gbd_bench/reports/templates/review/state/export.js";
import { createImageFilter } from "../../../gbd_bench/reports/templates/review/state/filters.js";
import { Journal } from "../../../gbd_bench/reports/templates/review/state/journal.js";
import { LABELLED } from "../../../gbd_bench/reports/templates/review/state/review.js";
import { normaliseName } from "../../../gbd_bench/reports/templates/review/state/text.js";
import {
  createJournal, createMemoryStorage, createPageData, getChangedRows, loadJournal,
  GREEN, IMAGE_COUNT, NOVEL_1, NOVEL_2, RED,
} from "./fixtures.js";

const mapRows = (rows, text) => Object.fromEntries(rows.map((row) => [row, text]));

test("naming a novel cohort labels all of its images except rejected ones", () => {
  const journal = createJournal({ kind: "rename", cohort: NOVEL_1, name: "oak" });
  assert.deepEqual(getChangedRows(journal), mapRows([12, 13, 14, 15, 16], "oak grouped"));
});

test("renaming a known class renames its labels, including an unreadable file's, and labels no prediction", () => {
  const journal = createJournal({ kind: "rename", cohort: RED, name: "oak" });
  assert.deepEqual(getChangedRows(journal), { ...mapRows([0, 3, 24], "oak labelled"), 1: "oak grouped" });
});

test("a known class without remaining labels is renamed like a novel cohort", () => {
  const journal = createJournal({ kind: "reject", chosen: [6] }, { kind: "rename", cohort: GREEN, name: "oak" });
  assert.deepEqual(getChangedRows(journal), { 6: "rejected", ...mapRows([7, 8, 9, 10, 11], "oak grouped") });
});

test("a merge labels the source cohort, and the target only if it is unnamed", () => {
  const sourceRows = [12, 13, 14, 15, 16];
  const mergeInto = (targetId) => getChangedRows(createJournal({ kind: "merge", cohort: NOVEL_1, into: targetId }));
  assert.deepEqual(mergeInto(RED), mapRows(sourceRows, "red grouped"));
  assert.deepEqual(mergeInto(NOVEL_2), mapRows([...sourceRows, 18, 19, 20, 21, 22], "novel-2 grouped"));
});

test("a split changes individual labels only with checkedToo, and their status becomes grouped", () => {
  const split = { kind: "split", cohort: RED, names: { 0: "oak", 1: "elm" } };
  const expected = { ...mapRows([1, 2], "oak grouped"), ...mapRows([4, 5], "elm grouped") };
  assert.deepEqual(getChangedRows(createJournal(split)), expected);
  const journal = createJournal({ ...split, checkedToo: true });
  assert.deepEqual(getChangedRows(journal), { ...expected, 0: "oak grouped", 3: "elm grouped" });
});

test("the label of an image rejected in a previous run follows a merge and is restored", () => {
  const journal = createJournal({ kind: "merge", cohort: GREEN, into: RED });
  assert.match(buildLabelsCsv(journal.review), /^slide 1\/23.png,,rejected,hidden-b,round-1,red$/m);
  journal.addDecision({ kind: "restore", chosen: [23] });
  assert.equal(getChangedRows(journal)[23], "red labelled");
});

test("a search commits answers when the page is submitted, and counts unanswered images as negative", () => {
  const answers = [[4, true], [5, false], [7, true], [7, null]].map(([image, yes]) => ({ kind: "answer", image, yes }));
  const journal = createJournal({ kind: "seek", like: [0] }, ...answers);
  assert.deepEqual([journal.search.positives, journal.search.allPositives], [[0], [0, 4]]);
  assert.deepEqual(journal.unlabelledPositives, [4]);
  journal.addDecision({ kind: "turn", shown: [4, 5, 7, 8] });
  assert.deepEqual([journal.search.positives, journal.search.negatives], [[0, 4], [5, 7, 8]]);
  journal.addDecision({ kind: "dismiss", image: 0 });
  assert.deepEqual([journal.search.positives, journal.search.negatives], [[4], [5, 7, 8, 0]]);
  journal.addDecision({ kind: "seek", like: [] });
  journal.undo();
  assert.deepEqual(journal.search.allPositives, [4]);
  assert.deepEqual(getChangedRows(journal), {});
});

test("an image must match all filters", () => {
  const { review } = createJournal({ kind: "move", chosen: [13], name: "red" });
  const filterImages = (filters) => [...Array(IMAGE_COUNT).keys()].filter(createImageFilter(review, filters));
  assert.deepEqual(filterImages({ text: " SLIDE 1\\2 " }), [21, 23]);
  assert.deepEqual(filterImages({ cohortId: RED, status: LABELLED }), [0, 3, 13]);
  assert.deepEqual(filterImages({ cohortId: RED, sourceCodes: [0] }), [1, 4, 13]);
});

test("decisions remain in memory if the storage throws", () => {
  const journal = new Journal(createPageData(), () => assert.fail("No storage"));
  journal.addDecision({ kind: "confirm", chosen: [2] });
  assert.equal(journal.isPersisted, false);
  assert.equal(journal.hasUnexportedChanges, true);
  assert.deepEqual(getChangedRows(journal), { 2: "red labelled" });
});

test("the storage key, the stored journal and the export hash keep their format", () => {
  const key = "gbd-bench review test";
  const stored = JSON.stringify({
    done: [{ kind: "rename", cohort: NOVEL_1, name: "oak" }],
    undone: [{ kind: "confirm", chosen: [2] }],
    exported: -1154341563,
  });
  const storage = createMemoryStorage();
  storage.setItem(key, stored);
  const journal = loadJournal(storage);
  assert.equal(journal.hasUnexportedChanges, false);
  journal.redo();
  assert.deepEqual(getChangedRows(journal), { 2: "red labelled", ...mapRows([12, 13, 14, 15, 16], "oak grouped") });
  assert.notEqual(storage.getItem(key), stored);
  journal.undo();
  assert.equal(storage.getItem(key), stored);
});

test("names are normalised as in the table reader", () => {
  assert.deepEqual([" oak\u200b", "e\u0301lm", "\uff11\uff12"].map(normaliseName), ["oak", "\u00e9lm", "12"]);
});

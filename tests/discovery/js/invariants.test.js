// Property tests on the export: only selected images get a label, and a label is removed only on request.

import assert from "node:assert/strict";
import { test } from "node:test";

import * as fc from "fast-check";

import { buildLabelsCsv } from "../../../gbd_bench/reports/templates/review/state/export.js";
import { createJournal, createMemoryStorage, IMAGE_COUNT, loadJournal, parseExport } from "./fixtures.js";
import { applyStep, generateStep, isUndoOrRedo } from "./steps.js";

const NAMES = ["oak", "elm", "ash"];
// A scenario has six random integers for each of its steps.
const scenarios = fc.array(fc.array(fc.nat(999), { minLength: 6, maxLength: 6 }), { maxLength: 30, size: "max" });
const assertProperty = (predicate) => fc.assert(fc.property(scenarios, predicate), { seed: 1, numRuns: 300 });

/** Apply the decisions of `scenario`. Yield each with the preceding `review` and the export `before` and `after`. */
function* applyDecisions(scenario) {
  const journal = createJournal();
  for (const randomIntegers of scenario) {
    const decision = generateStep(journal, randomIntegers, NAMES);
    if (isUndoOrRedo(decision)) continue;
    const { review } = journal;
    const before = parseExport(journal);
    journal.addDecision(decision);
    yield { decision, review, before, after: parseExport(journal) };
  }
}

test("a decision on images changes only those images, according to its kind", () => {
  assertProperty((scenario) => {
    for (const { decision, review, before, after } of applyDecisions(scenario)) {
      if ("cohort" in decision) continue;
      const getExpectedRow = {
        move: () => ({ label: decision.name, status: "labelled" }),
        confirm: (row) => ({ label: review.getCohort(row).name, status: "labelled" }),
        reject: () => ({ label: "", status: "rejected" }),
        reopen: () => ({ label: "", status: "unreviewed" }),
        restore: (row) => (before[row].status === "rejected" ? after[row] : before[row]),
      }[decision.kind];
      const expected = before.map((previous, row) => (decision.chosen?.includes(row) ? getExpectedRow(row) : previous));
      assert.deepEqual(after, expected);
    }
  });
});

test("a decision on a cohort affects no other cohort, removes no label, and matches its preview", () => {
  assertProperty((scenario) => {
    for (const { decision, review, before, after } of applyDecisions(scenario)) {
      if (!("cohort" in decision)) continue;
      const affectedIds = [decision.cohort, decision.into, decision.name && review.findCohort(decision.name)?.id];
      const expected = { addedCount: 0, changedCount: 0, removedCount: 0 };
      for (const [row, previous] of before.entries()) {
        const current = after[row];
        const isAffected = affectedIds.includes(review.cohortIds[row]) && previous.status !== "rejected";
        if (!isAffected) assert.deepEqual(current, previous);
        if (previous.label) assert.notEqual(current.label, "");
        if (previous.status !== "labelled") assert.notEqual(current.status, "labelled");
        else if (decision.kind !== "split") assert.equal(current.status, "labelled");
        else if (!decision.checkedToo) assert.deepEqual(current, previous);
        if (row < IMAGE_COUNT && current.label !== previous.label) {
          expected[previous.label ? "changedCount" : "addedCount"]++;
        }
      }
      assert.deepEqual(review.countLabelChanges(decision), expected);
    }
  });
});

test("an open image has no label until it is moved or confirmed, and a restored image regains its status", () => {
  assertProperty((scenario) => {
    const openRows = new Set();
    const statusBeforeRejection = new Map([[17, "unreviewed"], [23, "labelled"]]);
    for (const { decision, before, after } of applyDecisions(scenario)) {
      const { kind, chosen: rows = [] } = decision;
      for (const row of rows) {
        const wasRejected = before[row].status === "rejected";
        if (kind === "reopen") openRows.add(row);
        if (kind === "move" || kind === "confirm") openRows.delete(row);
        if (kind === "reject" && !wasRejected) statusBeforeRejection.set(row, before[row].status);
        if (kind === "restore" && wasRejected) assert.equal(after[row].status, statusBeforeRejection.get(row));
      }
      for (const row of openRows) assert.equal(after[row].label, "");
    }
  });
});

test("undo, redo and reloading reproduce previous exports, and unexported changes are detected", () => {
  assertProperty((scenario) => {
    const storage = createMemoryStorage();
    const journal = loadJournal(storage);
    const csvHistory = [buildLabelsCsv(journal.review)];
    let undoneCsvs = [];
    let exportedCsv = csvHistory[0];
    for (const randomIntegers of scenario) {
      const step = generateStep(journal, randomIntegers, NAMES);
      applyStep(journal, step);
      if (step.kind === "undo" && csvHistory.length > 1) undoneCsvs.push(csvHistory.pop());
      if (step.kind === "redo" && undoneCsvs.length) csvHistory.push(undoneCsvs.pop());
      if (!isUndoOrRedo(step)) {
        csvHistory.push(buildLabelsCsv(journal.review));
        undoneCsvs = [];
      }
      const expectedCsv = csvHistory.at(-1);
      if (randomIntegers[5] % 7 === 0) {
        journal.markExported(journal.review);
        exportedCsv = expectedCsv;
      }
      for (const { review, hasUnexportedChanges } of [journal, loadJournal(storage)]) {
        assert.equal(buildLabelsCsv(review), expectedCsv);
        assert.equal(hasUnexportedChanges, expectedCsv !== exportedCsv);
      }
    }
  });
});

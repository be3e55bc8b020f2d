// What the views share: the data of the discovery run, the journal and an event bus. main.js handles the events.

import { Journal } from "../state/journal.js";
import { sortByConfidence, summariseCohorts } from "../state/summaries.js";
import { describeLabelChanges } from "../state/text.js";
import { getElement, showNotification } from "./dom.js";

export const data = JSON.parse(getElement("data").textContent);
export const journal = new Journal(data, () => localStorage);

const eventBus = new EventTarget();
export const emitEvent = (type, detail) => eventBus.dispatchEvent(new CustomEvent(type, { detail }));
export const subscribeToEvent = (type, listener, signal) =>
  eventBus.addEventListener(type, ({ detail }) => listener(detail), { signal });

const confidenceOrder = sortByConfidence(data);
const summaryCache = new WeakMap();

export function getCohortSummaries() {
  const { review } = journal;
  if (!summaryCache.has(review)) summaryCache.set(review, summariseCohorts(review, confidenceOrder));
  return summaryCache.get(review);
}

/** Record a labelling decision and notify the reviewer. For a decision on a cohort, `text` gains the label changes. */
export function submitDecision(decision) {
  let { text } = decision;
  if (!decision.chosen) text += `, which ${describeLabelChanges(journal.review.countLabelChanges(decision))}`;
  recordDecision({ ...decision, text });
  showNotification(`${text}.`);
}

export function recordDecision(decision) {
  journal.addDecision(decision);
  emitEvent("change");
}

// Synchronise with other browser tabs that show the same report.
addEventListener("storage", ({ key }) => {
  if (key !== journal.storageKey) return;
  journal.load();
  emitEvent("change");
});

// The log of the reviewer's decisions: persistence, replay, undo and redo, and whether it has been exported.

import { computeExportHash } from "./export.js";
import { Review } from "./review.js";
import { isSearchDecision, Search } from "./search.js";

/**
 * One user action. Browsers store these as JSON, so the keys and kinds must not change. Images are row indices.
 *
 * @typedef {object} Decision
 * @property {string} kind A key of `METHOD_BY_KIND` in review.js or search.js. That method lists the other properties.
 * @property {string} [text] The description in the history and in the tooltips of Undo and Redo.
 */

const replayDecisions = (initialState, decisions) =>
  decisions.reduce((state, decision) => state.applyDecision(decision), initialState);

export class Journal {
  /** Whether the last access to the storage succeeded. */
  isPersisted = true;

  /** `getStorage` returns an object like `localStorage`. In a private window, it or the object's methods may throw. */
  constructor(data, getStorage) {
    this.getStorage = getStorage;
    this.storageKey = `gbd-bench review ${data.id}`;
    this.initialReview = new Review(data);
    this.load();
  }

  load() {
    let stored = null;
    try {
      stored = JSON.parse(this.getStorage().getItem(this.storageKey));
    } catch {
      this.isPersisted = false;
    }
    this.decisions = stored?.done ?? [];
    this.redoStack = stored?.undone ?? [];
    this.exportedHash = stored?.exported ?? computeExportHash(this.initialReview);
    this.rebuildSearch();
    this.rebuildReview();
  }

  save() {
    const stored = { done: this.decisions, undone: this.redoStack, exported: this.exportedHash };
    try {
      this.getStorage().setItem(this.storageKey, JSON.stringify(stored));
      this.isPersisted = true;
    } catch {
      this.isPersisted = false;
    }
  }

  rebuildSearch() {
    this.search = replayDecisions(new Search(), this.decisions.filter(isSearchDecision));
  }

  rebuildReview() {
    this.review = replayDecisions(this.initialReview, this.reviewDecisions);
  }

  /** @param {Decision} decision */
  addDecision(decision, redoStack = []) {
    if (isSearchDecision(decision)) this.search = this.search.applyDecision(decision);
    else this.review = this.review.applyDecision(decision);
    this.decisions.push(decision);
    this.redoStack = redoStack;
    this.save();
  }

  undo() {
    if (!this.decisions.length) return;
    const decision = this.decisions.pop();
    this.redoStack.push(decision);
    if (isSearchDecision(decision)) this.rebuildSearch();
    else this.rebuildReview();
    this.save();
  }

  redo() {
    if (this.redoStack.length) this.addDecision(this.redoStack.at(-1), this.redoStack.slice(0, -1));
  }

  /** Record that `review` was exported. It may be older than `this.review`. */
  markExported(review) {
    this.exportedHash = computeExportHash(review);
    this.save();
  }

  get reviewDecisions() {
    return this.decisions.filter((decision) => !isSearchDecision(decision));
  }

  get hasUnexportedChanges() {
    return computeExportHash(this.review) !== this.exportedHash;
  }

  /** The search's positive images that are neither individually labelled nor rejected. */
  get unlabelledPositives() {
    return this.search.allPositives.filter((image) => this.review.isUnchecked(image));
  }
}

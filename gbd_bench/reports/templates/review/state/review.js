// The labelling state, which results from replaying the reviewer's decisions on a discovery run.
// Invariant: only images that the reviewer selected get a label, and a label is removed only on request.

import { argsortDescending, groupByKey } from "./collections.js";

// The first four match labels/status.py. An OPEN image is unreviewed, and decisions on its cohort do not label it.
export const [UNREVIEWED, GROUPED, LABELLED, REJECTED, OPEN] = [0, 1, 2, 3, 4];

const METHOD_BY_KIND = {
  rename: "renameCohort",
  merge: "mergeCohort",
  split: "splitCohort",
  move: "moveImages",
  confirm: "confirmImages",
  reopen: "reopenImages",
  reject: "rejectImages",
  restore: "restoreImages",
};

/**
 * @typedef {object} Cohort
 * @property {number} id The index in `Review.cohorts`.
 * @property {string} name
 * @property {boolean} isKnown Whether it is a class of the input labels.
 * @property {boolean} isNamed Whether a person provided `name`.
 * @property {boolean} isSplit
 * @property {number} parentId The first cohort in the chain of splits that created it, or else `id`.
 * @property {?number} mergedIntoId
 */

const createCohort = (id, name, { isKnown = false, isNamed = true, parentId = id }) =>
  ({ id, name, isKnown, isNamed, isSplit: false, parentId, mergedIntoId: null });

export class Review {
  /**
   * `data` comes from discovery/review/page.py. Its rows are the images, followed by the `absent` files, which no view
   * shows but whose labels follow renames and merges.
   */
  constructor(data) {
    const getColumn = (name) => [...data.images[name], ...data.absent.map((file) => file[name])];
    const statuses = Uint8Array.from(getColumn("status"));
    this.data = data;
    this.typicalityOrder = argsortDescending(data.images.typical);
    this.cohorts = data.cohorts.map((name, id) => {
      const isKnown = data.classes.includes(id);
      return createCohort(id, name, { isKnown, isNamed: isKnown });
    });
    this.cohortIds = Int32Array.from(getColumn("cohort"));
    // Rejection is a separate mask, so that a restored image returns to its base status.
    this.rejectedMask = statuses.map((status) => status === REJECTED);
    this.baseStatuses = statuses.map((status) => (status === REJECTED ? UNREVIEWED : status));
    this.movedMask = new Uint8Array(statuses.length);
    for (const [row, cohortId] of data.labelsBeforeRejection) {
      this.cohortIds[row] = cohortId;
      this.baseStatuses[row] = LABELLED;
    }
  }

  /** Return the state after `decision`, without modifying this one. */
  applyDecision(decision) {
    const { cohorts, cohortIds, baseStatuses, rejectedMask, movedMask } = this;
    const next = Object.create(Review.prototype);
    Object.assign(next, this, structuredClone({ cohorts, cohortIds, baseStatuses, rejectedMask, movedMask }));
    next[METHOD_BY_KIND[decision.kind]](decision);
    return next;
  }

  /** Count the images whose label `decision` would add, change or remove. */
  countLabelChanges(decision) {
    const next = this.applyDecision(decision);
    const changes = { addedCount: 0, changedCount: 0, removedCount: 0 };
    for (const image of this.typicalityOrder) {
      const oldLabel = this.getLabel(image);
      const newLabel = next.getLabel(image);
      if (oldLabel === newLabel) continue;
      if (!oldLabel) changes.addedCount++;
      else if (newLabel) changes.changedCount++;
      else changes.removedCount++;
    }
    return changes;
  }

  /** Return the exported status of `row`, which is never OPEN. */
  getStatus(row) {
    if (this.isRejected(row)) return REJECTED;
    return this.isOpen(row) ? UNREVIEWED : this.baseStatuses[row];
  }

  getLabel(row) {
    const status = this.getStatus(row);
    return status === LABELLED || status === GROUPED ? this.getCohort(row).name : "";
  }

  getLabelBeforeRejection(row) {
    return this.isRejected(row) && this.baseStatuses[row] === LABELLED ? this.getCohort(row).name : "";
  }

  getCohort(row) {
    return this.cohorts[this.cohortIds[row]];
  }

  isRejected(row) {
    return this.rejectedMask[row] === 1;
  }

  isOpen(row) {
    return this.baseStatuses[row] === OPEN;
  }

  /** Return whether `image` is neither individually labelled nor rejected. */
  isUnchecked(image) {
    return this.getStatus(image) < LABELLED;
  }

  isMember(image, cohortId) {
    return this.cohortIds[image] === cohortId && !this.isRejected(image);
  }

  /** Return whether a split applies to `image`. Moved and open images belong to no subgroup. */
  hasSubgroup(image) {
    return !this.movedMask[image] && !this.isOpen(image);
  }

  /** Return the cohort's images by descending typicality. */
  getMembers(cohortId) {
    return this.typicalityOrder.filter((image) => this.isMember(image, cohortId));
  }

  /** Return a map from subgroup ID to the cohort's images in that subgroup, by descending size. */
  getSubgroups(cohortId) {
    const { part: subgroupIds, typicalOfPart: typicality } = this.data.images;
    const members = this.getMembers(cohortId).filter((image) => this.hasSubgroup(image));
    members.sort((a, b) => typicality[b] - typicality[a]);
    const subgroups = groupByKey(members, (image) => subgroupIds[image]);
    return new Map([...subgroups].sort(([, a], [, b]) => b.length - a.length));
  }

  /** Return whether the cohort is an unsplit known class with labels. Renaming one does not label its predictions. */
  isLabelledClass(cohortId) {
    const { isKnown, isSplit } = this.cohorts[cohortId];
    return isKnown && !isSplit && this.getMembers(cohortId).some((image) => this.getLabel(image));
  }

  /** Return the cohort that `cohortId` has become after all merges. */
  resolveMerges(cohortId) {
    const cohort = this.cohorts[cohortId];
    return cohort.mergedIntoId === null ? cohort : this.resolveMerges(cohort.mergedIntoId);
  }

  findCohort(name) {
    return this.cohorts.find((cohort) => cohort.mergedIntoId === null && cohort.name === name);
  }

  // The remaining methods modify the state. Only `applyDecision` calls them, on a copy.

  findOrAddCohort(name, parentId) {
    if (!this.findCohort(name)) this.cohorts.push(createCohort(this.cohorts.length, name, { parentId }));
    return this.findCohort(name);
  }

  markGrouped(cohortId) {
    for (const image of this.getMembers(cohortId)) {
      if (this.baseStatuses[image] === UNREVIEWED) this.baseStatuses[image] = GROUPED;
    }
  }

  renameCohort({ cohort: cohortId, name }) {
    const existing = this.findCohort(name);
    if (existing && existing.id !== cohortId) return this.mergeCohort({ cohort: cohortId, into: existing.id });
    if (!this.isLabelledClass(cohortId)) this.markGrouped(cohortId);
    Object.assign(this.cohorts[cohortId], { name, isNamed: true });
  }

  mergeCohort({ cohort: sourceId, into: targetId }) {
    if (!this.cohorts[targetId].isNamed) this.markGrouped(targetId);
    this.markGrouped(sourceId);
    this.cohortIds = this.cohortIds.map((id) => (id === sourceId ? targetId : id));
    this.cohorts[sourceId].mergedIntoId = targetId;
  }

  /** `names` maps subgroup IDs to cohort names. Individual labels are preserved unless `checkedToo` is true. */
  splitCohort({ cohort: cohortId, names, checkedToo: includeLabelled = false }) {
    for (const [subgroupId, members] of this.getSubgroups(cohortId)) {
      const target = this.findOrAddCohort(names[subgroupId], this.cohorts[cohortId].parentId);
      for (const image of members) {
        if (this.baseStatuses[image] === LABELLED && (!includeLabelled || target.id === cohortId)) continue;
        this.baseStatuses[image] = GROUPED;
        this.cohortIds[image] = target.id;
      }
    }
    this.cohorts[cohortId].isSplit = true;
  }

  moveImages({ chosen: images, name }) {
    const target = this.findOrAddCohort(name);
    for (const image of images) {
      if (this.cohortIds[image] !== target.id) this.movedMask[image] = 1;
      this.cohortIds[image] = target.id;
    }
    this.setStatus(images, LABELLED);
  }

  confirmImages({ chosen: images }) {
    this.setStatus(images, LABELLED);
  }

  reopenImages({ chosen: images }) {
    this.setStatus(images, OPEN);
  }

  rejectImages({ chosen: images }) {
    for (const image of images) this.rejectedMask[image] = 1;
  }

  restoreImages({ chosen: images }) {
    for (const image of images) this.rejectedMask[image] = 0;
  }

  setStatus(images, status) {
    for (const image of images) {
      this.rejectedMask[image] = 0;
      this.baseStatuses[image] = status;
    }
  }
}

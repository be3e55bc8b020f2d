// Generate and apply random review steps. A step is a decision, an undo or a redo.

const KINDS = ["rename", "merge", "split", "move", "confirm", "reject", "reopen", "restore", "answer", "undo", "redo"];

export const isUndoOrRedo = ({ kind }) => kind === "undo" || kind === "redo";

/** Derive a valid step from the six `randomIntegers`. It takes names from `extraNames` and the existing cohorts. */
export function generateStep({ review }, randomIntegers, extraNames) {
  const pickItem = (items, index) => items[randomIntegers[index] % items.length];
  const images = review.typicalityOrder;
  const includedImages = images.filter((image) => !review.isRejected(image));
  const rejectedImages = images.filter((image) => review.isRejected(image));
  const cohortIds = [...new Set(includedImages.map((image) => review.cohortIds[image]))];
  const names = [...extraNames, ...cohortIds.map((id) => review.cohorts[id].name)];
  const kind = pickItem(KINDS, 0);
  const cohortId = pickItem(cohortIds, 1);
  const otherIds = cohortIds.filter((id) => id !== cohortId);
  const candidates = kind === "restore" && rejectedImages.length ? rejectedImages : images;
  const selection = [...new Set([2, 3, 4].map((index) => pickItem(candidates, index)))];

  if (isUndoOrRedo({ kind })) return { kind };
  if (kind === "answer") return { kind, image: selection[0], yes: true };
  if (kind === "rename" && cohortIds.length) return { kind, cohort: cohortId, name: pickItem(names, 2) };
  if (kind === "merge" && otherIds.length) return { kind, cohort: cohortId, into: pickItem(otherIds, 2) };
  if (kind === "split" && cohortIds.length) {
    const subgroupIds = [...review.getSubgroups(cohortId).keys()];
    const entries = subgroupIds.map((id, index) => [id, pickItem(names, 2 + (index % 3))]);
    return { kind, cohort: cohortId, names: Object.fromEntries(entries), checkedToo: randomIntegers[5] % 4 === 0 };
  }
  if (kind === "move") return { kind, chosen: selection, name: pickItem(names, 5) };
  return { kind: ["confirm", "reject", "reopen"].includes(kind) ? kind : "restore", chosen: selection };
}

export function applyStep(journal, step) {
  if (isUndoOrRedo(step)) journal[step.kind]();
  else journal.addDecision(step);
}

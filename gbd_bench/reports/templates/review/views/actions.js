// The buttons that confirm, move, reject, reopen or restore individual images.

import { LABELLED } from "../state/review.js";
import { formatCount } from "../state/text.js";
import { openMoveDialog } from "./dialogs.js";
import { createButton } from "./dom.js";
import { journal, submitDecision } from "./store.js";

// By decision kind. In `template`, # is replaced by the image count.
const ACTIONS = {
  confirm: { label: "Confirm", template: "Confirmed #", title: "Label it as its cohort" },
  reject: { label: "Reject", template: "Rejected #", title: "Leave it out of every later round" },
  reopen: { label: "Leave open", template: "Left # open", title: "No label, whatever happens to its cohort" },
  restore: { label: "Bring back", template: "Brought # back", title: "As it was before" },
};

function createActionButton(kind, images) {
  const { label, template, title } = ACTIONS[kind];
  const text = template.replace("#", formatCount(images.length, "image"));
  return createButton(label, () => submitDecision({ kind, chosen: images, text }), { title, disabled: !images.length });
}

/** Create the buttons for `images`. Except for Move, a button applies only to the images that it would change. */
export function createImageActions(images) {
  const { review } = journal;
  const rejectedImages = images.filter((image) => review.isRejected(image));
  const includedImages = images.filter((image) => !review.isRejected(image));
  const restoreButton = rejectedImages.length > 0 && createActionButton("restore", rejectedImages);
  const moveButton = createButton("Move to…", () => openMoveDialog(images), { disabled: !images.length });
  if (rejectedImages.length && !includedImages.length) return [restoreButton, moveButton];
  return [
    createActionButton("confirm", includedImages.filter((image) => review.getStatus(image) !== LABELLED)),
    moveButton,
    createActionButton("reject", includedImages),
    createActionButton("reopen", includedImages.filter((image) => !review.isOpen(image))),
    restoreButton,
  ];
}

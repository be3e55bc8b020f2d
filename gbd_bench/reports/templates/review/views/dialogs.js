// The Name, Merge, Move and Split dialogs. Each previews its label changes before it is submitted.

import { LABELLED } from "../state/review.js";
import { sortBySimilarity } from "../state/summaries.js";
import { describeLabelChanges, formatCount, isLabelList, normaliseName } from "../state/text.js";
import { createElement, createSwatch, openDialog } from "./dom.js";
import { data, getCohortSummaries, journal, submitDecision, subscribeToEvent } from "./store.js";
import { createImage, createStrip } from "./thumbnails.js";

/** `getDecision` returns the `Decision` for the form's current values, or null while the form is incomplete. */
function openFormDialog({ className = "question", title, submitLabel, getDecision }, ...content) {
  const { review } = journal;
  const preview = createElement("p.effect", { role: "status" });
  const submitButton = createElement("button.primary", {}, submitLabel);
  const updatePreview = () => {
    const decision = getDecision();
    const names = [decision?.name ?? "", ...Object.values(decision?.names ?? {})];
    const invalidName = names.find((name) => isLabelList(data, name));
    submitButton.disabled = !decision || Boolean(invalidName);
    if (invalidName) preview.textContent = `In a table, “${invalidName}” would pass for a list of labels. Add a word.`;
    else preview.textContent = decision ? `This ${describeLabelChanges(review.countLabelChanges(decision))}.` : "";
  };
  const form = createElement(
    "form",
    { method: "dialog", oninput: updatePreview, onsubmit: () => submitDecision(getDecision()) },
    createElement("div.body", {}, content),
    createElement("footer", {}, preview, submitButton),
  );
  const dialog = openDialog(className, title, form);
  // An undo or another browser tab may replace the state that the form refers to.
  const closeIfStale = () => {
    if (journal.review !== review) dialog.close();
  };
  subscribeToEvent("change", closeIfStale, dialog.closeSignal);
  updatePreview();
}

const createHint = (...sentences) => createElement("p.muted", {}, sentences.filter(Boolean).join(" "));
const createImageCount = (images) => createElement("small", {}, formatCount(images.length, "image"));

const createNameInput = (ariaLabel, value = "") =>
  createElement("input", { ariaLabel, value, placeholder: ariaLabel, maxLength: 200, autocomplete: "off" });

function describeOpenImages({ members }) {
  const openCount = members.filter((image) => journal.review.isOpen(image)).length;
  return openCount ? `What you left open (${formatCount(openCount, "image")}) stays open.` : "";
}

export function openRenameDialog(cohort) {
  const nameInput = createNameInput("Name", cohort.name);
  const getDecision = () => {
    const name = normaliseName(nameInput.value);
    const isMerge = name !== cohort.name && journal.review.findCohort(name);
    const text = isMerge ? `Merged ${cohort.name} into ${name}` : `Named ${cohort.name} “${name}”`;
    return name ? { kind: "rename", cohort: cohort.id, name, text } : null;
  };
  const scope = journal.review.isLabelledClass(cohort.id)
    ? "The labels take the new name. The model's guesses stay guesses."
    : "The whole cohort takes this name, and keeps it in the next round.";
  const hint = createHint(scope, describeOpenImages(cohort), "Another cohort's name merges the two.");
  const options = { title: `Name ${cohort.name}`, submitLabel: "Save name", getDecision };
  openFormDialog(options, createStrip(cohort.members), hint, nameInput);
  nameInput.focus();
  nameInput.select();
}

/** Create a radio group with one option for each of `cohorts`. */
function createCohortPicker(cohorts, oninput) {
  const radios = cohorts.map(() => createElement("input", { type: "radio", name: "cohort", oninput }));
  const createOption = ({ id, name, members }, index) =>
    createElement(
      "label.choice",
      {},
      radios[index],
      createElement("span", {}, createElement("b", {}, createSwatch(id), name), createImageCount(members)),
      members.slice(0, 4).map(createImage),
    );
  return {
    element: createElement("div.choices", {}, cohorts.map(createOption)),
    getSelection: () => cohorts.find((_, index) => radios[index].checked),
    clearSelection: () => radios.forEach((radio) => (radio.checked = false)),
  };
}

export function openMergeDialog(cohort) {
  const otherCohorts = getCohortSummaries().filter(({ id }) => id !== cohort.id);
  const picker = createCohortPicker(sortBySimilarity(journal.review, otherCohorts, cohort.members));
  const getDecision = () => {
    const target = picker.getSelection();
    if (!target) return null;
    return { kind: "merge", cohort: cohort.id, into: target.id, text: `Merged ${cohort.name} into ${target.name}` };
  };
  const hint = createHint("Choose the cohort that it joins. The most similar come first.", describeOpenImages(cohort));
  const options = { title: `Merge ${cohort.name}`, submitLabel: "Merge", getDecision };
  openFormDialog(options, createStrip(cohort.members), hint, picker.element);
}

/** Open a dialog that labels only `images`, with a new name or that of a cohort. Return its name input. */
export function openMoveDialog(images, { title, submitLabel = "Move", defaultName = "" } = {}) {
  const countText = formatCount(images.length, "image");
  const nameInput = createNameInput("Name a new cohort", defaultName);
  const cohorts = sortBySimilarity(journal.review, getCohortSummaries(), images);
  const picker = createCohortPicker(cohorts, () => (nameInput.value = ""));
  nameInput.oninput = picker.clearSelection;
  const getDecision = () => {
    const name = picker.getSelection()?.name ?? normaliseName(nameInput.value);
    return name ? { kind: "move", chosen: images, name, text: `Moved ${countText} to ${name}` } : null;
  };
  const hint = createHint("Or choose a cohort. Its other images stay as they are.");
  openFormDialog({ title: title ?? `Move ${countText}`, submitLabel, getDecision }, nameInput, hint, picker.element);
  return nameInput;
}

export function openSplitDialog(cohort) {
  const { review } = journal;
  const subgroups = [...review.getSubgroups(cohort.id)];
  let suffix = 0;
  const generateName = () => {
    const name = `${cohort.name} (${++suffix})`;
    return review.findCohort(name) ? generateName() : name;
  };
  const nameInputs = subgroups.map((_, index) => createNameInput(`Sub-group ${index + 1}`, generateName()));
  const rows = subgroups.map(([, members], index) =>
    createElement("div.part", {}, nameInputs[index], createImageCount(members), createStrip(members, 8)),
  );
  const images = subgroups.flatMap(([, members]) => members);
  const labelledCount = images.filter((image) => review.getStatus(image) === LABELLED).length;
  const checkbox = createElement("input", { type: "checkbox" });
  const countText = formatCount(labelledCount, "image");
  const relabelText = `Also relabel by sub-group what was labelled one by one (${countText}).`;
  const getDecision = () => {
    const enteredNames = nameInputs.map((input) => normaliseName(input.value));
    if (enteredNames.includes("")) return null;
    const names = Object.fromEntries(subgroups.map(([subgroupId], index) => [subgroupId, enteredNames[index]]));
    const text = `Split ${cohort.name} into ${[...new Set(enteredNames)].join(", ")}`;
    return { kind: "split", cohort: cohort.id, names, checkedToo: checkbox.checked, text };
  };
  const hint = createHint(
    "Each sub-group becomes a cohort. Give two the same name to keep them together.",
    cohort.labelledCount > 0 && `Images with a ✓ keep their label, ${cohort.name}.`,
    describeOpenImages(cohort),
  );
  const options = { className: "wide", title: `Split ${cohort.name}`, submitLabel: "Split", getDecision };
  openFormDialog(options, hint, labelledCount > 0 && createElement("label.option", {}, checkbox, relabelText), rows);
}

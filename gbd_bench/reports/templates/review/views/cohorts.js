// The Cohorts view: the cards, the map and the galleries below them.

import { formatCount, formatNumber, formatPercent } from "../state/text.js";
import { openMergeDialog, openRenameDialog, openSplitDialog } from "./dialogs.js";
import { createButton, createElement, createSwatch, getCohortColour, getElement, setChildren } from "./dom.js";
import { getRejectedImages, openCohortGallery, openRejectedGallery } from "./gallery.js";
import { CohortMap } from "./map.js";
import { data, getCohortSummaries, journal } from "./store.js";
import { createFigure, createStrip, createThumbnail } from "./thumbnails.js";

const MAX_NOVEL_THUMBNAILS = 24;
const MAX_CANDIDATE_THUMBNAILS = 8;
const MAX_REJECTED_THUMBNAILS = 8;

export class CohortsView {
  map = new CohortMap();

  constructor() {
    getElement("browse-rejected").onclick = openRejectedGallery;
  }

  render() {
    if (this.renderedReview === journal.review) return;
    this.renderedReview = journal.review;
    const cohorts = getCohortSummaries();
    setChildren(getElement("cards"), cohorts.map((cohort) => createCard(cohort, this.map)));
    this.map.setCohorts(cohorts);
    renderGalleries();
    if (getElement("warned")) renderSourceCheck(cohorts);
    const decisions = journal.reviewDecisions;
    getElement("history").hidden = !decisions.length;
    setChildren(getElement("decisions"), decisions.map(({ text }) => createElement("li", {}, text)).reverse());
  }
}

const createStatistic = (label, value, title) =>
  createElement("div", { title }, createElement("dt", {}, label), createElement("dd", {}, value));

function createCard(cohort, map) {
  const { id, members, borderlineImages, nearestKnownClass } = cohort;
  const kind = cohort.isKnown ? "known" : cohort.isNamed ? "reviewed" : "novel";
  const badge = createElement(`span.badge.${kind}`, {}, kind);
  return createElement(
    "article.card.cohort",
    {
      id: `cohort-${id}`,
      style: `--cohort: ${getCohortColour(id)}`,
      onpointerenter: () => map.highlightCohort(id),
      onpointerleave: () => map.highlightCohort(null),
    },
    createElement("header", {}, createSwatch(id), createElement("h3", {}, cohort.name), badge),
    createElement(
      "dl",
      {},
      createStatistic("Images", formatNumber(members.length), "All images in this cohort"),
      createStatistic("Labelled", formatNumber(cohort.labelledCount), "Images that were labelled one by one"),
      createStatistic(
        "Cohesion",
        formatPercent(cohort.cohesion),
        "How many of its images' most similar cases lie in it too",
      ),
      nearestKnownClass && createStatistic("Nearest known class", nearestKnownClass.name, nearestKnownClass.name),
    ),
    cohort.warnings.map((warning) => createElement("p.note.warn", {}, warning)),
    createElement("h4", {}, "Prototypes"),
    createStrip(members),
    borderlineImages.length > 0 && [createElement("h4", {}, "Borderline"), createStrip(borderlineImages)],
    createElement(
      "div.actions",
      {},
      createButton("Review images", () => openCohortGallery(cohort)),
      createButton("Name", () => openRenameDialog(cohort)),
      createButton("Merge", () => openMergeDialog(cohort), { disabled: getCohortSummaries().length < 2 }),
      createButton("Split", () => openSplitDialog(cohort), { disabled: !hasMultipleSubgroups(cohort) }),
    ),
  );
}

function hasMultipleSubgroups({ members }) {
  const images = members.filter((image) => journal.review.hasSubgroup(image));
  return images.some((image) => data.images.part[image] !== data.images.part[images[0]]);
}

function createCandidateGroup(images, index) {
  const figures = images.slice(0, MAX_CANDIDATE_THUMBNAILS).map((image) => createFigure(image, images));
  const title = createElement("h4", {}, `candidate-${index + 1}: ${formatCount(images.length, "image")}`);
  return createElement("div", {}, title, createElement("div.gallery", {}, figures));
}

function renderGalleries() {
  const isIncluded = (image) => !journal.review.isRejected(image);
  const candidateGroups = data.candidates.map((images) => images.filter(isIncluded));
  setChildren(getElement("candidate-groups"), candidateGroups.map(createCandidateGroup));
  getElement("candidates").hidden = !candidateGroups.length;

  const novelImages = data.singles.filter(isIncluded).slice(0, MAX_NOVEL_THUMBNAILS);
  setChildren(getElement("singles"), novelImages.map((image) => createFigure(image, novelImages)));
  getElement("most-novel").hidden = !novelImages.length;

  const rejectedImages = getRejectedImages();
  const thumbnails = rejectedImages
    .slice(0, MAX_REJECTED_THUMBNAILS)
    .map((image) => createThumbnail(image, rejectedImages));
  getElement("rejected").hidden = !rejectedImages.length;
  getElement("rejected-count").textContent = formatCount(rejectedImages.length, "image");
  setChildren(getElement("rejected-images"), thumbnails);
}

function renderSourceCheck(cohorts) {
  const warnedCount = cohorts.filter((cohort) => cohort.warnings.length).length;
  const checkedCount = cohorts.filter((cohort) => cohort.isSourceChecked).length;
  const uncheckedCount = cohorts.length - checkedCount;
  getElement("warned").textContent = checkedCount ? `${warnedCount} of ${checkedCount}` : "Not checked";
  getElement("unstated").textContent = uncheckedCount
    ? `In ${formatCount(uncheckedCount, "cohort")}, too few images state it.`
    : "";
}
